use copilot_kit_agents::{Discussion, GroupChat, Human, PatternEvent, StopReason};
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ModelRequest, Step};

use crate::support::*;

fn seen(request: &ModelRequest) -> Vec<String> {
    request.messages().into_iter().skip(1).map(|(role, text)| format!("{role}: {text}")).collect()
}

#[tokio::test]
async fn the_same_speaker_can_speak_twice() -> Result<()> {
    let stage = Stage::script(["One", "Two", "Three"].map(Step::text)).await;
    let chat = GroupChat::new(stage.agents(["writer", "critic"]))
        .select(|remarks| ["writer", "writer", "critic"][remarks.len()])
        .max_rounds(3);
    assert_eq!(chat.run("Go").await?.text, "Three");

    let [_, again, critic] = &stage.model.requests()[..] else { panic!() };
    assert_eq!(seen(again), ["user: Go", "assistant: One", "user: It is your turn again. Go on."]);
    assert_eq!(
        seen(critic),
        [
            "user: Go\n\n<message from=\"writer\">\nOne\n</message>\n\n<message from=\"writer\">\nTwo\n</message>"
        ]
    );
    stage.leaves_no_session().await;
    Ok(())
}

#[tokio::test]
async fn members_rotate_until_the_condition_or_the_limit() -> Result<()> {
    let stage = Stage::new(|name, _| says(name)).await;
    let chat = GroupChat::new(stage.agents(["a", "b"]));
    let endless = Discussion::of(&chat.run("Go").await?).unwrap();
    assert_eq!(
        (endless.stop, stage.callers().concat()),
        (StopReason::RoundLimit, "ababababab".into())
    );
    assert_eq!(stage.requests_of("a")[4].messages().len(), 10);

    let ended = Discussion::of(&chat.until(|said| said.len() == 3).run("Go").await?).unwrap();
    assert_eq!((ended.stop, ended.remarks.len()), (StopReason::Finished, 3));
    Ok(())
}

#[tokio::test]
async fn a_manager_picks_the_speakers_and_ends_the_discussion() {
    let picks = Step::json(json!({ "reason": "Knows it", "finished": false, "agent": "B" }));
    let ends = Step::json(json!({ "reason": "Enough", "finished": true, "agent": null }));
    let stage = Stage::script([picks, says("b"), ends, says("scribe")]).await;
    let chat = GroupChat::new(stage.agents(["a", "b"])).manager(stage.agent("chair"));
    let (events, reply) = watch(chat.synthesizer(stage.agent("scribe")).stream("Go")).await;

    assert_eq!(
        (&*reply.text, Discussion::of(&reply).unwrap().stop),
        ("scribe says so", StopReason::Finished)
    );
    let picked =
        PatternEvent::Speaker { round: 1, agent: "b".into(), reason: Some("Knows it".into()) };
    assert_eq!(decisions(&events), [picked]);
    assert!(stage.model.requests()[2..].iter().all(|it| it.prompt().contains("b says so")));
}

#[tokio::test]
async fn a_manager_that_ends_it_need_not_name_a_real_speaker() -> Result<()> {
    let rules = |finished, agent| Step::json(json!({ "finished": finished, "agent": agent }));
    let stage = Stage::script([rules(false, "a"), says("a"), rules(true, "none")]).await;
    let chat = GroupChat::new(stage.agents(["a", "b"])).manager(stage.agent("chair"));
    assert_eq!(chat.run("Go").await?.text, "a says so");
    Ok(())
}

#[tokio::test]
async fn a_typed_answer_is_asked_for_after_the_discussion() -> Result<()> {
    let stage = Stage::script([says("a"), says("b"), Step::text("42")]).await;
    assert_eq!(
        GroupChat::new(stage.agents(["a", "b"])).max_rounds(2).extract::<u8>("Go").await?,
        42
    );
    let typed = Vec::from_iter(stage.model.requests().iter().map(|it| it.schema().is_some()));
    assert_eq!(typed, [false, false, true]);
    Ok(())
}

#[tokio::test]
async fn a_person_joins_and_later_turns_keep_the_speakers_apart() -> Result<()> {
    let stage = Stage::new(|name, _| says(name)).await;
    let chat = GroupChat::new([stage.agent("a")])
        .member(Human::new("ann"))
        .max_rounds(2)
        .conversation("c");
    let request = chat.run("One").await?.pending.remove(0);
    chat.answer(request.id, Answer::Value(json!("Hi"))).await?;
    chat.run("Two").await?;

    let [_, later] = &stage.model.requests()[..] else { panic!() };
    assert_eq!(
        seen(later),
        [
            "user: One",
            "assistant: a says so",
            "user: <message from=\"ann\">\nHi\n</message>",
            "user: Two"
        ]
    );
    Ok(())
}

#[tokio::test]
async fn an_unknown_speaker_is_an_error() {
    let chat = GroupChat::new([Human::new("ann")]).select(|_| "bob");
    assert!(
        chat.run("Go").await.unwrap_err().to_string().contains("no member `bob`: it has `ann`")
    );
}
