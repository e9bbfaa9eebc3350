//! Intervals and tests. A task is one observation however often it was tried, as its repetitions tend to agree.

use serde::Serialize;

/// The normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;
/// With more tasks that differ than this, sign patterns are sampled.
const MOST_ENUMERATED: usize = 16;
const SAMPLES: u32 = 20_000;
/// Sums of fractions that are equal on paper may differ by rounding.
const TIE: f64 = 1e-9;

/// A mean over tasks, and its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// From each task's pass rate. With one repetition this is Agresti and Coull's "plus four" interval.
    pub fn of_rates(rates: &[f64]) -> Option<Self> {
        Self::padded(rates, [0.0, 1.0], 2)
    }

    /// From each task's difference in pass rate. With one repetition this is Bonett and Price's interval.
    pub fn of_differences(differences: &[f64]) -> Option<Self> {
        Self::padded(differences, [-1.0, 1.0], 1)
    }

    /// The normal interval after adding imagined tasks at both extremes, so that a few tasks that happen to
    /// agree do not look like certainty.
    fn padded(values: &[f64], extremes: [f64; 2], copies: usize) -> Option<Self> {
        if values.is_empty() {
            return None;
        }
        let padded = [values, &extremes.repeat(copies)].concat();
        let centre = mean(&padded);
        let squares: f64 = padded.iter().map(|value| (value - centre).powi(2)).sum();
        let margin = Z * squares.sqrt() / padded.len() as f64;
        let [least, most] = extremes;
        Some(Self { value: mean(values), low: least.max(centre - margin), high: most.min(centre + margin) })
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct PValue {
    pub value: f64,
    pub exact: bool,
}

impl PValue {
    /// The two-sided permutation test: how often the sum is as far from zero when each difference may take either sign.
    pub fn of_differences(differences: &[f64]) -> Option<Self> {
        if differences.is_empty() {
            return None;
        }
        let observed = differences.iter().sum::<f64>().abs();
        let sizes: Vec<f64> = differences.iter().map(|each| each.abs()).filter(|&size| size > TIE).collect();
        let extreme = |sum: &f64| sum.abs() >= observed - TIE;
        if sizes.len() <= MOST_ENUMERATED {
            let both_signs =
                |sums: Vec<f64>, size: &f64| sums.iter().flat_map(|sum| [sum + size, sum - size]).collect();
            let sums: Vec<f64> = sizes.iter().fold(vec![0.0], both_signs);
            let patterns = sums.len() as f64;
            return Some(Self {
                value: sums.into_iter().filter(extreme).count() as f64 / patterns,
                exact: true,
            });
        }
        let mut random = fastrand::Rng::with_seed(0);
        let sums =
            (0..SAMPLES).map(|_| sizes.iter().map(|&size| if random.bool() { size } else { -size }).sum());
        // The observed pattern counts as one more sample, so the result is never zero.
        Some(Self { value: (sums.filter(extreme).count() + 1) as f64 / f64::from(SAMPLES + 1), exact: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeated(counts: &[(f64, usize)]) -> Vec<f64> {
        counts.iter().flat_map(|&(value, count)| vec![value; count]).collect()
    }

    fn rounded(estimate: Option<Estimate>) -> String {
        let Estimate { value, low, high } = estimate.unwrap();
        format!("{value:.4} {low:.4} {high:.4}")
    }

    /// The values come from the closed forms for counts, which the code does not use.
    #[test]
    fn one_repetition_gives_the_textbook_intervals() {
        assert_eq!(rounded(Estimate::of_rates(&repeated(&[(1.0, 7), (0.0, 3)]))), "0.7000 0.3919 0.8939");
        assert_eq!(rounded(Estimate::of_rates(&[1.0; 10])), "1.0000 0.6738 1.0000");
        assert_eq!(rounded(Estimate::of_rates(&[0.0; 10])), "0.0000 0.0000 0.3262");
        let differences = repeated(&[(1.0, 7), (-1.0, 1), (0.0, 13)]);
        assert_eq!(rounded(Estimate::of_differences(&differences)), "0.2857 0.0134 0.5084");
        assert_eq!(rounded(Estimate::of_differences(&[0.0; 10])), "0.0000 -0.2310 0.2310");
        assert_eq!((Estimate::of_rates(&[]), PValue::of_differences(&[])), (None, None));
    }

    #[test]
    fn intervals_cover_the_truth_however_much_repetitions_agree() {
        let mut random = fastrand::Rng::with_seed(1);
        for truth in [0.03, 0.2, 0.5, 0.9] {
            for agreement in [0.0, 0.6, 1.0] {
                let mut rate = || {
                    let certain = f64::from(random.f64() < truth);
                    let chance = agreement * certain + (1.0 - agreement) * truth;
                    (0..5).filter(|_| random.f64() < chance).count() as f64 / 5.0
                };
                let covers = |estimate: Estimate, truth: f64| {
                    u32::from((estimate.low..=estimate.high).contains(&truth))
                };
                let (mut rates, mut differences) = (0, 0);
                for _ in 0..1000 {
                    rates += covers(Estimate::of_rates(&[(); 10].map(|()| rate())).unwrap(), truth);
                    differences +=
                        covers(Estimate::of_differences(&[(); 10].map(|()| rate() - rate())).unwrap(), 0.0);
                }
                assert!(
                    rates.min(differences) >= 930,
                    "{truth}, {agreement}: {rates} and {differences} of 1000"
                );
            }
        }
    }

    #[test]
    fn p_values_match_known_ones() {
        let p = |differences: &[f64]| PValue::of_differences(differences).unwrap();
        // Fisher's analysis of Darwin's maize: 1,726 of 32,768 patterns.
        let maize =
            [49, -67, 8, 16, 6, 23, 28, 41, 14, 29, 56, 24, 75, 60, -48].map(|each| f64::from(each) / 100.0);
        assert_eq!(p(&maize), PValue { value: 1726.0 / 32768.0, exact: true });
        // McNemar's exact test, in which ties play no part.
        assert_eq!(
            p(&repeated(&[(1.0, 7), (-1.0, 1), (0.0, 30)])),
            PValue { value: 18.0 / 256.0, exact: true }
        );
        assert_eq!((p(&[0.0; 3]).value, p(&[0.1, 0.2, -0.3]).value), (1.0, 1.0));
        // 60 heads in 100 tosses: 0.0569.
        let many = repeated(&[(1.0, 60), (-1.0, 40)]);
        assert!((p(&many).value - 0.0569).abs() < 0.005 && !p(&many).exact);
        assert_eq!(p(&many), p(&many));
    }
}
