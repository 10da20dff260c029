//! The contract of [`Store`], as a test.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;

use crate::store::{Change, Key, Lease, Owners, Record, Store};
use crate::{ErrorKind, Owner, Result};

const LONG: Duration = Duration::from_secs(600);

/// Tests a store against the contract of [`Store`], racing writers and lost leases included.
///
/// `connect` gives a new handle on the same data each time, as another process would have. The
/// store need not be empty: the test works under random tenants, and forgets them.
///
/// # Panics
///
/// Where the store breaks the contract.
pub async fn check_store<S, F>(connect: impl Fn() -> F) -> Result<()>
where
    S: Store,
    F: Future<Output = Result<S>>,
{
    let handles = try_join_all((0..4).map(|_| connect())).await?;
    let stores = Vec::from_iter(handles.into_iter().map(|store| Arc::new(store) as Arc<dyn Store>));
    let tenant = Owner::tenant(crate::random_id());
    records(&*stores[0], &tenant).await?;
    logs(&*stores[0], &tenant).await?;
    expiry(&*stores[0], &tenant).await?;
    owners(&*stores[0]).await?;
    racing_writers(&stores, &tenant).await?;
    leases(&stores, &tenant).await?;
    stores[0].forget(&tenant).await
}

async fn value(store: &dyn Store, key: &Key) -> Result<Option<String>> {
    Ok(store.get(key).await?.map(|record| record.value))
}

async fn records(store: &dyn Store, owner: &Owner) -> Result<()> {
    let [key, other] = ["a:b/c *'\"é", "other"].map(|id| Key::new(owner, "record", id));
    let text = "any text: \0 \n é 漢 🙂 '\"\\";
    assert_eq!(store.get(&key).await?, None, "a record that was never written is absent");
    let create = Change::new().expect(key.clone(), None).put(key.clone(), text, None);
    assert!(store.apply(create.clone()).await?, "an absent record can be created");
    assert!(!store.apply(create).await?, "but only once");
    let first = store.get(&key).await?;
    assert_eq!(first.as_ref().map(|record| (&record.key, &*record.value)), Some((&key, text)));

    let first = first.map(|record| record.version);
    let update = |value| {
        Change::new().expect(key.clone(), first).put(other.clone(), value, None).put(
            key.clone(),
            value,
            None,
        )
    };
    assert!(store.apply(update("2")).await?, "the current version is accepted");
    assert!(
        !store.apply(update("3").append(other.clone(), "entry")).await?,
        "an old one is refused"
    );
    assert_eq!(
        value(store, &other).await?.as_deref(),
        Some("2"),
        "a refused change writes nothing"
    );
    assert!(store.read(&other, 0, 9).await?.is_empty(), "and appends nothing");

    assert!(
        store
            .apply(
                Change::new().delete(key.clone()).put(key.clone(), "", None).delete(other.clone())
            )
            .await?
    );
    assert_eq!(
        (value(store, &key).await?, value(store, &other).await?),
        (Some("".into()), None),
        "writes happen in order"
    );
    Ok(())
}

async fn logs(store: &dyn Store, owner: &Owner) -> Result<()> {
    let key = Key::new(owner, "log", "a");
    let entries = Vec::from_iter((0..300).map(|number| format!("entry \0 {number}")));
    for some in entries.chunks(200) {
        store
            .apply(
                some.iter().fold(Change::new(), |change, entry| change.append(key.clone(), entry)),
            )
            .await?;
    }
    assert_eq!(store.get(&key).await?, None, "a log is not a record");
    store.apply(Change::new().put(key.clone(), "head", None)).await?;
    assert_eq!(store.read(&key, 0, usize::MAX).await?, entries, "a log keeps its order");
    assert_eq!(store.read(&key, 198, 4).await?, entries[198..202]);
    assert!(store.read(&key, 300, 4).await?.is_empty() && store.read(&key, 0, 0).await?.is_empty());
    store.apply(Change::new().delete(key.clone()).append(key.clone(), "again")).await?;
    assert_eq!(store.read(&key, 0, 9).await?, ["again"], "a deleted log starts again at 0");
    Ok(())
}

async fn expiry(store: &dyn Store, owner: &Owner) -> Result<()> {
    let [at_once, brief, kept, long] =
        ["at once", "brief", "kept", "long"].map(|id| Key::new(owner, "expiry", id));
    let moment = Some(Duration::from_millis(50));
    let change = Change::new().put(brief.clone(), "", moment).put(kept.clone(), "", moment).put(
        long.clone(),
        "",
        Some(LONG),
    );
    store.apply(change.put(kept.clone(), "", None).put(at_once, "", Some(Duration::ZERO))).await?;
    tokio::time::sleep(Duration::from_millis(150)).await;
    assert_eq!(store.get(&brief).await?, None, "an expired record is absent");
    let listed = store.list(&Owners::Exactly(owner.clone()), "expiry", None, 2).await?;
    assert_eq!(keys(listed), [kept, long], "expired records take no place in a page");
    assert!(store.apply(Change::new().expect(brief, None)).await?, "and count as absent");
    Ok(())
}

fn keys(records: Vec<Record>) -> Vec<Key> {
    records.into_iter().map(|record| record.key).collect()
}

async fn owners(store: &dyn Store) -> Result<()> {
    let (kind, name) = (crate::random_id(), crate::random_id());
    let [tenant, similar] = [name.clone(), format!("{name}:u")].map(Owner::tenant);
    let [user, other_user] = ["u", "u:*"].map(|id| tenant.clone().with_user(id));
    let all = [
        Owner::user(&name),
        tenant.clone(),
        user.clone(),
        other_user,
        similar.clone().with_user("u"),
    ];
    let mut expected = Vec::new();
    for key in all.iter().flat_map(|owner| ["B", "a", "é"].map(|id| Key::new(owner, &kind, id))) {
        store.apply(Change::new().put(key.clone(), "", None).append(key.clone(), "")).await?;
        expected.push(key);
    }
    let paged = async |owners: Owners| {
        let mut found = Vec::new();
        loop {
            let page = keys(store.list(&owners, &kind, found.last(), 2).await?);
            let is_last = page.len() < 2;
            found.extend(page);
            if is_last {
                return Ok::<_, crate::Error>(found);
            }
        }
    };
    assert_eq!(paged(Owners::All).await?, expected, "keys are ordered by their bytes");
    assert_eq!(paged(Owners::Exactly(tenant.clone())).await?, expected[3..6]);
    assert_eq!(paged(Owners::Under(tenant.clone())).await?, expected[3..12]);
    assert_eq!(paged(Owners::Under(user.clone())).await?, expected[6..9]);
    assert_eq!(paged(Owners::Under(Owner::default())).await?, expected[..3]);

    for unnamed in [Owner::default(), Owner::user(""), tenant.clone().with_user("")] {
        assert!(store.forget(&unnamed).await.is_err(), "a missing id never means everyone");
    }
    for owner in [user, tenant, Owner::user(&name), similar] {
        store.forget(&owner).await?;
        for key in expected.extract_if(.., |key| owner.covers(&key.owner)).collect::<Vec<_>>() {
            assert!(store.read(&key, 0, 1).await?.is_empty(), "logs are forgotten too");
        }
        assert_eq!(paged(Owners::All).await?, expected, "only the owner's records are forgotten");
        for key in &expected {
            assert_eq!(store.read(key, 0, 9).await?.len(), 1, "and only the owner's logs");
        }
    }
    Ok(())
}

async fn racing_writers(stores: &[Arc<dyn Store>], owner: &Owner) -> Result<()> {
    let (key, log) = (Key::new(owner, "race", "counter"), Key::new(owner, "race", "log"));
    let count_to_ten = async |store: &Arc<dyn Store>| {
        let mut added = 0;
        while added < 10 {
            let seen = store.get(&key).await?;
            let next = format!("{}+", seen.as_ref().map_or("", |record| &record.value));
            let change = Change::new().expect(key.clone(), seen.map(|record| record.version));
            tokio::task::yield_now().await;
            added += usize::from(
                store.apply(change.put(key.clone(), &next, None).append(key.clone(), next)).await?,
            );
            store.apply(Change::new().append(log.clone(), "unconditional")).await?;
        }
        Ok::<_, crate::Error>(())
    };
    try_join_all(stores.iter().chain(stores).map(count_to_ten)).await?;
    let expected = Vec::from_iter((1..=stores.len() * 20).map(|count| "+".repeat(count)));
    assert_eq!(stores[0].read(&key, 0, 999).await?, expected, "no update is lost or doubled");
    assert!(
        stores[0].read(&log, 0, usize::MAX).await?.len() >= expected.len(),
        "no append is lost"
    );
    Ok(())
}

async fn leases(stores: &[Arc<dyn Store>], owner: &Owner) -> Result<()> {
    let (key, data) = (Key::new(owner, "lease", "a"), Key::new(owner, "lease", "data"));
    let acquire = |store: usize, ttl| Lease::acquire(stores[store].clone(), key.clone(), ttl);
    let write = |value| Change::new().put(data.clone(), value, None);

    let first = acquire(0, LONG).await?;
    let waited = tokio::time::timeout(Duration::from_millis(100), acquire(1, LONG)).await;
    assert!(waited.is_err(), "a lease has one holder");
    first.release(write("first")).await?;

    // A holder that stalls past its time, as if its record had expired.
    let stalled = acquire(1, LONG).await?;
    stores[0].apply(Change::new().put(key.clone(), "", Some(Duration::from_millis(50)))).await?;
    let next = acquire(2, LONG).await?;
    next.apply(write("next")).await?;
    let refused = stalled.release(write("stalled")).await;
    assert!(
        refused.is_err_and(|error| matches!(error.kind(), ErrorKind::LeaseLost)),
        "a lost lease is fenced off"
    );
    assert_eq!(value(&*stores[0], &data).await?.as_deref(), Some("next"));
    next.apply(write("still held")).await?;
    drop(next);

    let dropped_and_retaken = acquire(3, Duration::from_secs(2)).await?;
    stores[0].apply(Change::new().delete(key.clone())).await?;
    let noticed =
        tokio::time::timeout(Duration::from_secs(30), dropped_and_retaken.lost().cancelled_owned())
            .await;
    assert!(noticed.is_ok(), "a holder learns of its loss");
    Ok(())
}
