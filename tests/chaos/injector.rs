//! Draws faults from the menu, and heals each after a while.
//!
//! The seed fixes the draws. What they hit depends on the cluster too, so a seed repeats a run only roughly.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fastrand::Rng;

use crate::fault::{Fault, MENU, Turn};
use crate::record::{Effect, HOSTS, Harm, Host, Time, View};
use crate::{FIRST_SIZE, Rig, rotation};

const MAX_AT_ONCE: usize = 3;
const MAX_DRAWS: usize = 20;
/// In milliseconds. A member is added only after five calm seconds, so some gaps are long.
const GAPS: [Range<u64>; 4] = [600..2000, 1000..4000, 3000..8000, 7000..14_000];
/// In milliseconds. The longest outlast `replaceAfter`.
const LENGTHS: [Range<u64>; 4] = [300..2000, 1000..5000, 3000..8000, 11_000..18_000];

pub struct Injector<'a> {
    pub harms: Vec<Harm>,
    pub counts: BTreeMap<&'static str, usize>,
    rig: &'a Rig,
    rng: Rng,
    active: Vec<Active>,
    sizes: Vec<usize>,
}

struct Active {
    fault: Fault,
    began: Time,
    due: Time,
}

fn draw_time(rng: &mut Rng, ranges: &[Range<u64>]) -> Duration {
    Duration::from_millis(rng.choice(ranges).map_or(0, |range| rng.u64(range.clone())))
}

impl<'a> Injector<'a> {
    pub fn new(rig: &'a Rig, seed: u64) -> Self {
        let (rng, sizes) = (Rng::with_seed(seed), vec![FIRST_SIZE]);
        Self { harms: vec![], counts: BTreeMap::new(), rig, rng, active: vec![], sizes }
    }

    /// Ends with every fault healed, and returns the size that was last asked for.
    pub fn run_for(&mut self, length: Duration) -> Result<usize> {
        let watcher = &self.rig.watcher;
        let (end, mut next) = (watcher.now() + length, watcher.now());
        while watcher.now() < end {
            self.heal(watcher.now())?;
            self.require_no_warden_exited()?;
            if watcher.now() >= next && self.active.len() < MAX_AT_ONCE {
                rotation::answer_gate(self.rig, &self.in_effect())?;
                let rng = self.rng.fork();
                self.inject(rng)?;
                next = watcher.now() + draw_time(&mut self.rng, &GAPS);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        self.heal(Time::MAX)?;
        self.sizes.last().copied().context("no size")
    }

    fn inject(&mut self, mut rng: Rng) -> Result<()> {
        let menu: Vec<_> = MENU.iter().flat_map(|entry| std::iter::repeat_n(entry, entry.1)).collect();
        let view = self.rig.watcher.view()?;
        let in_effect = self.in_effect();
        for _ in 0..MAX_DRAWS {
            let (kind, _, inject) = rng.choice(&menu).context("the menu is empty")?;
            let (host, began) = (self.victim(&mut rng, &view, &in_effect), self.rig.watcher.now());
            let (view, in_effect) = (view.clone(), in_effect.clone());
            let mut turn =
                Turn { rig: self.rig, rng: rng.fork(), host, view, began, in_effect, sizes: &mut self.sizes };
            if let Some(fault) = inject(&mut turn).with_context(|| format!("cannot {kind} ({host})"))? {
                *self.counts.entry(kind).or_default() += 1;
                self.rig.watcher.tell(&fault.what);
                let length = fault.heal.as_ref().map(|_| draw_time(&mut rng, &LENGTHS)).unwrap_or_default();
                self.active.push(Active { fault, began: turn.began, due: turn.began + length });
                break;
            }
        }
        Ok(())
    }

    fn in_effect(&self) -> Vec<Effect> {
        self.active.iter().flat_map(|active| active.fault.effects.clone()).collect()
    }

    fn victim(&self, rng: &mut Rng, view: &View, in_effect: &[Effect]) -> Host {
        let anyone = rng.choice(HOSTS).unwrap_or(view.leader);
        let coordinator = || {
            let asked = HOSTS.into_iter().find(|host| !in_effect.contains(&Effect::Unattended(*host)))?;
            let name = self.rig.lab.node(asked).status().ok()?.coordinator?;
            HOSTS.into_iter().find(|host| self.rig.lab.node(*host).name == name)
        };
        match rng.u8(..5) {
            0 => view.leader,
            1 => coordinator().unwrap_or(anyone),
            _ => anyone,
        }
    }

    fn heal(&mut self, due_by: Time) -> Result<()> {
        let ends_all = self.active.iter().any(|active| active.due <= due_by && active.fault.heals_last);
        let mut due: Vec<_> = self.active.extract_if(.., |active| ends_all || active.due <= due_by).collect();
        due.sort_by_key(|active| active.fault.heals_last);
        for Active { fault, began, .. } in due {
            if let Some(heal) = fault.heal {
                heal(self.rig).with_context(|| format!("cannot heal: {}", fault.what))?;
                self.rig.watcher.tell(&format!("  end of: {}", fault.what));
            }
            let during = began..self.rig.watcher.now();
            let harms = fault.effects.into_iter().map(|effect| Harm { effect, during: during.clone() });
            self.harms.extend(harms);
        }
        Ok(())
    }

    fn require_no_warden_exited(&self) -> Result<()> {
        for host in HOSTS {
            if let Some(status) = self.rig.lab.node(host).exit_status() {
                bail!("warden {host} ended by itself: {status}");
            }
        }
        Ok(())
    }
}
