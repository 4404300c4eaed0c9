//! Leak detection: the memory and open files of long-running processes.

use std::collections::BTreeMap;

use crate::support::Fleet;

/// The allowed growth from the middle to the last third of the samples. The first third includes cache warm-up.
const MAX_GROWTH_KIB: usize = 3 << 10;
/// An agent keeps a burst's connections to its API server open for 90 s.
const MAX_GROWTH_FILES: usize = 24;

/// Samples of anonymous memory in KiB and of open files, by process.
#[derive(Default)]
pub struct ResourceUsage(BTreeMap<String, Vec<[usize; 2]>>);

impl ResourceUsage {
    pub fn record_sample(&mut self, fleet: &Fleet) {
        let agents = fleet.agents.iter().map(|(name, agent)| (format!("agent {name}"), &agent.process));
        for (name, process) in agents.chain([("hub".into(), &fleet.hub)]) {
            let directory = format!("/proc/{}", process.as_ref().unwrap().pid());
            let status = std::fs::read_to_string(format!("{directory}/status")).unwrap();
            // The remaining resident memory is the executable's code, which varies with the page cache.
            let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
            let files = std::fs::read_dir(format!("{directory}/fd")).unwrap().count();
            self.0.entry(name).or_default().push([memory.unwrap().trim().parse().unwrap(), files]);
        }
    }

    pub fn assert_no_growth(&self) {
        let mut growing = Vec::new();
        for (name, samples) in &self.0 {
            for (index, (unit, max_growth)) in
                [("KiB", MAX_GROWTH_KIB), ("open files", MAX_GROWTH_FILES)].into_iter().enumerate()
            {
                // The lower quartile ignores bursts, but still rises with a leak.
                let thirds = [0, 1, 2].map(|third| {
                    let part = &samples[samples.len() * third / 3..(samples.len() * (third + 1)).div_ceil(3)];
                    let mut values: Vec<_> = part.iter().map(|sample| sample[index]).collect();
                    values.sort();
                    values[values.len() / 4]
                });
                println!("{name}: {thirds:?} {unit}");
                if thirds[2] > thirds[1] + max_growth {
                    growing.push(format!("{name}: {thirds:?} {unit}"));
                }
            }
        }
        assert_eq!(growing, [""; 0]);
    }
}
