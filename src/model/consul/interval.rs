//! An agent first runs a check at a random time within its interval, and until then the status is a guess.
//! So we *hurry* such a check: we register it with an interval of about 1 s, and then with its own again.
//!
//! The short interval carries the real one in its nanoseconds. So the agent's own files always say which
//! checks are hurried and what they must return to, wherever the sidecar is killed.

use super::fields::Fields;

const KEY: &str = "Interval";
/// In nanoseconds. Consul runs no check more often.
const SECOND: u64 = 1_000_000_000;
const MILLISECOND: u64 = 1_000_000;
/// In milliseconds: from what is worth hurrying up to a day, which makes the short interval 1.17 s.
const HURRIED: std::ops::RangeInclusive<u64> = 1500..=86_400_000;

/// Returns whether it is a check that needs it.
pub fn hurry(check: &mut Fields) -> bool {
    change(check, |real| HURRIED.contains(&(real / MILLISECOND)).then(|| SECOND + real / MILLISECOND * 2 + 1))
}

/// Gives a check its real interval back, to the millisecond. Returns whether it was hurried.
pub fn unhurry(check: &mut Fields) -> bool {
    change(check, |short| {
        let mark = short.checked_sub(SECOND).filter(|mark| mark % 2 == 1)?;
        HURRIED.contains(&(mark / 2)).then(|| mark / 2 * MILLISECOND)
    })
}

fn change(check: &mut Fields, to: impl Fn(u64) -> Option<u64>) -> bool {
    let interval = check.get(KEY).and_then(|interval| interval.as_u64()).and_then(to);
    interval.is_some_and(|interval| check.insert(KEY.into(), interval.into()).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hurried_check_knows_its_interval_and_no_other_looks_hurried() {
        for milliseconds in [0, 1000, 1100, 1500, 10_000, 86_400_000, 86_400_001] {
            let real = Fields::from_iter([(KEY.into(), (milliseconds * MILLISECOND).into())]);
            let mut check = real.clone();
            assert!(!unhurry(&mut check));
            assert_eq!(hurry(&mut check), HURRIED.contains(&milliseconds));
            assert!(check == real || check[KEY].as_u64() < Some(1200 * MILLISECOND));
            unhurry(&mut check);
            assert_eq!(check, real);
        }
    }
}
