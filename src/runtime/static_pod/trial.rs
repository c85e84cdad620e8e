//! Trying an image on this node, by a pod that runs `etcd --version`, before a member depends on it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use super::logs;
use super::manifest::{Manifest, new_pod_name, new_uid};
use super::template::{StaticPod, Template};
use crate::runtime::binaries::version_in;
use crate::spec::{Spec, Version};

const POD: &str = "etcd-warden-trial";
/// When a trial is reported as a fault. The kubelet keeps trying, and a late success counts.
const OVERDUE_AFTER: Duration = Duration::from_secs(20);
/// When an image that gave the wrong answer gets another try, since a tag may be pushed again.
const RETRY_AFTER: Duration = Duration::from_mins(5);
/// How many passed trials are remembered: more than the versions that the longest upgrade goes through.
const PASSES_KEPT: usize = 16;

pub struct Trials {
    manifest: Manifest,
    current: Option<Trial>,
    /// The last few pods that gave the right answer.
    passed: VecDeque<StaticPod>,
}

struct Trial {
    /// The pod, without its UID and the random end of its name.
    pod: StaticPod,
    uid: String,
    began: Instant,
    /// The first line that the pod wrote.
    answer: Option<String>,
}

impl Trials {
    pub fn new(manifest: Manifest) -> Result<Self> {
        manifest.remove()?;
        Ok(Self { manifest, current: None, passed: VecDeque::new() })
    }

    /// Starts or polls the trial of the spec's image, and returns `version` once it has passed. It never
    /// waits: until there is an answer, the error says how far the trial has come.
    pub fn outcome(&mut self, template: &Template, spec: &Spec, version: Version) -> Result<Version> {
        let image = template.image(spec, version);
        let pod = template.auxiliary(POD, spec, version, &["--version".into()]);
        if self.passed.contains(&pod) {
            return Ok(version);
        }
        self.has_news();
        let has_failed = |trial: &Trial| trial.answer.iter().any(|it| version_in(it) != Some(version));
        let deserves_retry = |trial: &Trial| has_failed(trial) && trial.began.elapsed() >= RETRY_AFTER;
        self.current.take_if(|trial| trial.pod != pod || deserves_retry(trial));
        let trial = match &self.current {
            Some(trial) => trial,
            None => {
                let (uid, mut manifest) = (new_uid(), pod.clone());
                manifest.metadata.uid = Some(uid.clone());
                manifest.metadata.name = Some(new_pod_name(POD));
                self.manifest.write(&manifest.to_json())?;
                self.current.insert(Trial { pod, uid, began: Instant::now(), answer: None })
            }
        };
        match &trial.answer {
            Some(answer) if version_in(answer) == Some(version) => {
                self.passed.push_front(trial.pod.clone());
                self.passed.truncate(PASSES_KEPT);
                Ok(version)
            }
            Some(answer) => bail!(
                "the image {image} is not etcd {version}: it says {answer:?}; correct version, repository or imageTag"
            ),
            None if trial.began.elapsed() < OVERDUE_AFTER => bail!("the image {image} is being tried"),
            None => Err(overdue(&self.manifest, trial, &image)?),
        }
    }

    /// Reads the trial's answer if it has come, and then removes the pod. True once for each answer.
    pub fn has_news(&mut self) -> bool {
        let Some(trial) = self.current.as_mut().filter(|trial| trial.answer.is_none()) else { return false };
        let output = logs::of_pod(&trial.uid).unwrap_or_default().last().map(logs::Log::tail);
        let answer = output.and_then(|output| Some(output.split_once('\n')?.0.chars().take(200).collect()));
        if answer.is_some() && self.manifest.remove().is_ok() {
            trial.answer = answer;
        }
        trial.answer.is_some()
    }
}

fn overdue(manifest: &Manifest, trial: &Trial, image: &str) -> Result<anyhow::Error> {
    let see = "`kubectl describe` of the node's etcd-warden-trial pod has the kubelet's reason";
    Ok(match logs::folder_of_pod(&trial.uid)? {
        None => anyhow!(
            "the kubelet has not taken up {}; check that it runs, that --manifest-dir is its staticPodPath, \
                 and its log for a fault in pod.resources or pod.securityContext",
            manifest.0.display()
        ),
        Some(_) if logs::of_pod(&trial.uid)?.is_empty() => {
            anyhow!("the image {image} cannot be pulled, or not yet; {see}")
        }
        Some(_) => anyhow!("the image {image} does not run `etcd`; {see}"),
    })
}
