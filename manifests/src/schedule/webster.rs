//! Apportions replicas: minimums first, then Webster's method within maximums. "Party" and "seat" are that method's
//! terms for a recipient and a replica.

use std::cmp::{Ordering, Reverse};

/// The weight and bounds of one party: a cluster, or a group of clusters.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub weight: u64,
    /// Granted first. The weighted share is added to it.
    pub min: u32,
    pub max: u32,
    /// The final tie-breaker. The lower value wins.
    pub tie_breaker: u64,
}

impl Claim {
    /// A claim with no minimum and no maximum.
    pub fn from_weight(weight: u64, tie_breaker: u64) -> Self {
        Self { weight, min: 0, max: u32::MAX, tie_breaker }
    }
}

/// Returns each claim's share. They sum to `total` unless maximums and zero weights leave a remainder.
pub(crate) fn divide(total: u32, claims: &[Claim]) -> Vec<u32> {
    let mut shares = vec![0; claims.len()];
    let mut remaining = total;
    let mut with_minimum: Vec<_> = (0..claims.len()).filter(|&party| claims[party].min > 0).collect();
    with_minimum.sort_unstable_by_key(|&party| (Reverse(claims[party].weight), claims[party].tie_breaker));
    for party in with_minimum {
        shares[party] = claims[party].min.min(claims[party].max).min(remaining);
        remaining -= shares[party];
    }
    if remaining > 0 {
        divide_by_weight(remaining, claims, &mut shares);
    }
    shares
}

struct Seat {
    party: u32,
    /// The number of seats that the party has won by weight before this one.
    seats_won: u32,
    /// The party's total before this seat, including its minimum.
    total_seats: u32,
}

/// Assigning seats one at a time equals taking the `total` seats of highest priority. Proportions bound each party's
/// count to within two seats, so only the seats between those bounds are compared, whatever the total.
fn divide_by_weight(total: u32, claims: &[Claim], shares: &mut [u32]) {
    let open: Vec<_> =
        claims.iter().zip(&*shares).map(|(claim, assigned)| (claim.weight as f64, claim.max - assigned)).collect();
    let slack = claims.len() as f64 / 2.0 + 1.0;
    let [low, high] = compute_rates(&open, total, [f64::from(total) - slack, f64::from(total) + slack]);
    let mut remaining = total as usize;
    let mut candidates = Vec::with_capacity(claims.len() * 2);
    for (party, &(weight, available)) in open.iter().enumerate().filter(|(_, (weight, _))| *weight > 0.0) {
        // Rounded outward by far more than the floating-point error.
        let certain = ((weight * low + 0.499) as u32).min(available);
        let possible = ((weight * high + 0.501) as u32).min(available).min(total);
        candidates.extend((certain..possible).map(|won| Seat {
            party: party as u32,
            seats_won: won,
            total_seats: shares[party] + won,
        }));
        shares[party] += certain;
        remaining -= certain as usize;
    }
    if remaining < candidates.len() {
        candidates.select_nth_unstable_by(remaining, |a, b| compare_priority(a, b, claims));
        candidates.truncate(remaining);
    }
    for seat in candidates {
        shares[seat.party as usize] += 1;
    }
}

fn compare_priority(a: &Seat, b: &Seat, claims: &[Claim]) -> Ordering {
    let first = &claims[a.party as usize];
    let second = &claims[b.party as usize];
    let cross = |claim: &Claim, other: &Seat| u128::from(claim.weight) * (2 * u128::from(other.seats_won) + 1);
    cross(second, a).cmp(&cross(first, b)).then((a.total_seats, first.tie_breaker, a.party).cmp(&(
        b.total_seats,
        second.tie_breaker,
        b.party,
    )))
}

/// For each target, the seats per unit of weight at which the parties, each capped at its maximum, sum to that target.
fn compute_rates(open: &[(f64, u32)], total: u32, targets: [f64; 2]) -> [f64; 2] {
    let can_saturate =
        |&&(_, available): &&(f64, u32)| u64::from(available) <= u64::from(total) + open.len() as u64 + 2;
    let weighted = || open.iter().filter(|(weight, _)| *weight > 0.0);
    let mut saturating: Vec<_> = weighted()
        .filter(can_saturate)
        .map(|&(weight, available)| (f64::from(available) / weight, weight, available))
        .collect();
    saturating.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    // Suffix sums, because subtracting from the total would lose small weights next to large ones.
    let mut unsaturated_weights =
        vec![weighted().filter(|party| !can_saturate(party)).map(|party| party.0).sum::<f64>(); saturating.len() + 1];
    for index in (0..saturating.len()).rev() {
        unsaturated_weights[index] = unsaturated_weights[index + 1] + saturating[index].1;
    }
    targets.map(|target| {
        let mut rest = target.max(0.0);
        for (&(saturation_rate, _, available), weight) in saturating.iter().zip(&unsaturated_weights) {
            if rest / weight <= saturation_rate {
                return rest / weight;
            }
            rest -= f64::from(available);
        }
        if unsaturated_weights[saturating.len()] > 0.0 {
            rest / unsaturated_weights[saturating.len()]
        } else {
            f64::INFINITY
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The reference implementation, which assigns one replica at a time.
    fn divide_one_by_one(total: u32, claims: &[Claim]) -> Vec<u32> {
        let minimums = divide(
            total,
            &claims.iter().map(|claim| Claim { max: claim.min.min(claim.max), ..*claim }).collect::<Vec<_>>(),
        );
        let mut shares = minimums.clone();
        for _ in minimums.iter().sum::<u32>()..total {
            let open = (0..claims.len()).filter(|&party| claims[party].weight > 0 && shares[party] < claims[party].max);
            let seats = open.map(|party| Seat {
                party: party as u32,
                seats_won: shares[party] - minimums[party],
                total_seats: shares[party],
            });
            if let Some(seat) = seats.min_by(|a, b| compare_priority(a, b, claims)) {
                shares[seat.party as usize] += 1;
            }
        }
        shares
    }

    fn generate_claims() -> impl Strategy<Value = Vec<Claim>> {
        let weight = prop_oneof![4 => 0..7u64, 1 => 0..1000u64, 1 => 0..i64::MAX as u64];
        let max = prop_oneof![Just(u32::MAX), 0..60u32];
        let min = prop_oneof![Just(0), 0..6u32];
        prop::collection::vec(
            (weight, min, max, 0..4u64).prop_map(|(weight, min, max, tie_breaker)| Claim {
                weight,
                min,
                max,
                tie_breaker,
            }),
            0..12,
        )
    }

    proptest! {
            #![proptest_config(crate::create_proptest_config(1000))]

            #[test]
            fn equals_handing_out_one_at_a_time(total in 0..200u32, claims in generate_claims()) {
                prop_assert_eq!(divide(total, &claims), divide_one_by_one(total, &claims));
            }

            #[test]
            fn shares_sum_to_the_total_within_bounds_and_one_more_lowers_none(
                total in prop_oneof![0..200u32, 0..i32::MAX as u32],
                claims in generate_claims(),
            ) {
    let shares = divide(total, &claims);
    let next = divide(total + 1, &claims);
                let max_total: u64 = claims.iter().map(|c| u64::from(if c.weight > 0 { c.max } else { c.min.min(c.max) })).sum();
                prop_assert_eq!(shares.iter().map(|&share| u64::from(share)).sum::<u64>(), max_total.min(total.into()));
                let covers_minimums = claims.iter().map(|claim| claim.min).sum::<u32>() <= total;
                for ((share, next), claim) in shares.iter().zip(&next).zip(&claims) {
                    prop_assert!(share <= next && *share <= claim.max && (!covers_minimums || *share >= claim.min.min(claim.max)));
                }
            }
        }

    #[test]
    fn two_billion_replicas_are_divided_without_iterating() {
        let claims = [Claim::from_weight(1, 0), Claim::from_weight(3, 1), Claim { max: 8, ..Claim::from_weight(9, 2) }];
        assert_eq!(divide(2_000_000_000, &claims), [499_999_998, 1_499_999_994, 8]);
    }
}
