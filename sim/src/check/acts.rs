//! An act that a crash cut short ends with all of its effects or none, and one that was acknowledged with all.

use std::time::Duration;

use crate::{
    Checker,
    play::{Interrupted, Stage},
};

/// How long a server may take over its duties once the faults have stopped.
const PATIENCE: Duration = Duration::from_secs(60);

/// What is wrong with the act, if anything.
async fn fault(
    stage: &Stage,
    Interrupted { act, effects, acknowledged, .. }: &Interrupted,
) -> anyhow::Result<Option<String>> {
    let (mut done, mut undone, mut found) = (true, !acknowledged, Vec::new());
    for effect in effects {
        let count = effect.count(stage).await?;
        (done, undone) = (done && count == effect.after, undone && count == effect.before);
        found.push(format!("{effect}: {count}"));
    }
    let told = if *acknowledged { "was acknowledged" } else { "was cut short" };
    Ok((!done && !undone).then(|| format!("{act:?} {told}, and is half done: {}", found.join("; "))))
}

pub async fn check(stage: &Stage) -> anyhow::Result<()> {
    for act in stage.interrupted.take() {
        if act.effects.iter().any(|effect| stage.cluster.is_dead(effect.server())) {
            continue;
        }
        stage.cluster.within(PATIENCE, async || matches!(fault(stage, &act).await, Ok(None))).await;
        if let Some(message) = fault(stage, &act).await? {
            stage.cluster.journal.violation(Checker::Acts.says(message).on(act.server));
        }
    }
    Ok(())
}
