use crate::support::{add, found, keyword_index};

/// Each text, and a query with one of its words in another form.
const CASES: &[(&str, &str, &str)] = &[
    ("en", "The invoices were approved by the manager.", "approving an invoice"),
    ("de", "Die Verträge sind mit der Post gekommen.", "Vertrag"),
    ("de-compound", "Das ist die Kündigungsfrist für alle.", "Kündigung"),
    ("fr", "Les chevaux sont dans la prairie avec nous.", "cheval"),
    ("es", "Las canciones de los niños son muy bonitas.", "cancion"),
    ("it", "I gatti sono nella cucina con il cane.", "gatto"),
    ("nl", "De fietsen van het bedrijf zijn niet gestolen.", "fiets"),
    ("sv", "Bilarna är inte på gatan och vi väntar.", "bilar"),
    ("fi", "Hän on kirjastossa ja se on hyvä.", "kirjasto"),
    ("pl", "To jest książka, która się nie kończy.", "książki"),
    ("tr", "İSTANBUL için çok güzel bir gün.", "istanbul"),
    ("ru", "Собаки гуляют в парке.", "собака"),
    ("el", "Οι άνθρωποι περπατούν.", "ΑΝΘΡΩΠΟΣ"),
    ("ar", "ذهب إلى المَدْرَسَة", "مدرسة"),
    ("hi", "लड़कियाँ किताबें पढ़ती हैं", "किताब"),
    ("ko", "서울에서 회의가 열립니다", "회의"),
    ("th", "ร้านอาหารปิดวันจันทร์", "อาหาร"),
    ("zh", "我的猫在睡觉", "猫"),
    ("mixed", "请安装Kubernetes集群", "kubernetes"),
    ("wide", "ＷｉＦｉ ﬁlter, pass\u{ad}word", "password"),
    ("accents", "Send the re\u{301}sume\u{301} to the office.", "resumes"),
    ("code", "fn parseHttpHeader(max_retry_count: u8)", "header retries"),
    ("short", "Dark mode settings", "setting"),
];

#[tokio::test]
async fn one_index_serves_every_language_with_no_setting() {
    let index = keyword_index().await;
    add(&index, &CASES.iter().map(|(id, text, _)| (*id, *text)).collect::<Vec<_>>()).await;
    for (id, _, query) in CASES {
        assert_eq!(found(&index, query).await.first().map(|first| &**first), Some(*id), "{query}");
    }
}

#[tokio::test]
async fn stop_words_count_only_where_they_mean_something() {
    let index = keyword_index().await;
    let texts = [
        ("hamlet", "To be or not to be."),
        ("history", "The war is over and it ended in the spring."),
        ("german", "Es war ein langer Tag und die Sonne war weg."),
        ("desk", "Call IT on extension five."),
    ];
    add(&index, &texts).await;
    assert_eq!(found(&index, "to be or not to be").await[0], "hamlet");
    assert_eq!(found(&index, "war crimes").await, ["history"]);
    assert_eq!(found(&index, "the extension").await, ["desk"]);
    assert_eq!(found(&index, "IT helpdesk").await[0], "desk");
}
