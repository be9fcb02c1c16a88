//! Trying a host's addresses side by side, so that a dead one costs a moment and not a timeout (RFC 8305).

use std::{net::IpAddr, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use weft_runtime::Clock;

const HEAD_START: Duration = Duration::from_millis(300);

/// Orders addresses as the resolver did, but alternates between IPv4 and IPv6, since it is often a whole family that is
/// dead.
pub(super) fn alternate(addresses: &[IpAddr]) -> Vec<IpAddr> {
    let mut counts = [0_usize; 2];
    let mut ranked = Vec::new();
    for address in addresses {
        let count = &mut counts[usize::from(address.is_ipv6())];
        *count += 1;
        ranked.push((*count, *address));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

/// The first of `attempts` to succeed, or the last to fail; `failure` if there is none. Each starts once another has
/// failed, or the one before it has had a head start.
pub async fn race<T, E>(
    clock: &Arc<dyn Clock>,
    attempts: Vec<BoxFuture<'_, Result<T, E>>>,
    mut failure: E,
) -> Result<T, E> {
    let (mut waiting, mut running) = (attempts.into_iter(), FuturesUnordered::new());
    loop {
        running.extend(waiting.next());
        let ended = match waiting.len() {
            0 => Ok(running.next().await),
            _ => clock.timeout(HEAD_START, running.next()).await,
        };
        match ended {
            Ok(Some(Ok(won))) => return Ok(won),
            Ok(Some(Err(lost))) => failure = lost,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{
        FutureExt,
        future::{pending, ready},
    };
    use weft_runtime::production::SystemClock;

    use super::*;

    #[test]
    fn families_alternate() {
        let addresses = ["::1", "::2", "::3", "127.0.0.1", "127.0.0.2"].map(|text| text.parse::<IpAddr>().unwrap());
        assert_eq!(alternate(&addresses), [0, 3, 1, 4, 2].map(|index| addresses[index]));
    }

    #[tokio::test]
    async fn a_silent_address_holds_up_no_other_and_a_slow_one_can_still_win() {
        let clock: Arc<dyn Clock> = Arc::new(SystemClock::default());
        let ends = |outcome: Result<u8, u8>| ready(outcome).boxed();
        assert_eq!(race(&clock, vec![pending().boxed(), ends(Err(1)), ends(Ok(2)), ends(Ok(3))], 0).await, Ok(2));
        let slow = clock.sleep(HEAD_START * 2).map(|()| Ok(1)).boxed();
        assert_eq!(race(&clock, vec![slow, ends(Err(2))], 0).await, Ok(1));
        assert_eq!(race(&clock, vec![ends(Err(1)), ends(Err(2))], 0).await, Err(2));
        assert_eq!(race::<u8, u8>(&clock, Vec::new(), 0).await, Err(0));
    }
}
