//! The examples that end each command's `--help` and manual page.

const EXIT_STATUS: &str = "Exit status: 0 done, 1 failed or refused, 2 bad usage or input.";

/// All the examples. Each command shows those that begin with its name.
const EXAMPLES: &[&str] = &[
    "run --spec cluster.yaml --address 10.0.0.11 --join https://10.0.0.12:2379",
    "run --kube kube-system/kube-etcd --runtime static-pod",
    "run",
    "gateway --listen 127.0.0.1:2378",
    "gateway --listen 127.0.0.1:2378 --endpoints https://127.0.0.1:12379",
    "init",
    "adopt --dry-run",
    "adopt --unit etcd.service --without Nice",
    "release",
    "status",
    "status --watch",
    "status -o json",
    "wait --for ready",
    "wait --for members=3 --timeout 10m",
    "wait --for clients-trust",
    "doctor",
    "doctor --bundle outage.json",
    "doctor --spec cluster.yaml --address 10.0.0.11 --join https://10.0.0.12:2379",
    "validate -f cluster.yaml",
    "spec get",
    "plan -f cluster.yaml",
    "plan -f cluster.yaml --exit-code",
    "apply -f cluster.yaml --wait",
    "scale 3 --wait",
    "scale 5 --allow-pending",
    "pause",
    "resume",
    "history",
    "history --since 12h",
    "endpoints",
    "endpoints -o json",
    "member list",
    "member replace kube-etcd-0001 --wait",
    "member replace master-2 --to master-4",
    "member remove 8e9e05c52164694d",
    "member move-leader kube-etcd-0002",
    "member claim",
    "node list",
    "node cordon master-4",
    "node uncordon master-4",
    "node retire master-2 --wait",
    "node retire master-2 --wipe --dry-run",
    "restore /var/backups/etcd/ --confirm kube-etcd --dry-run",
    "restore s3://etcd-backups/prod/ --confirm kube-etcd --wait",
    "restore s3://etcd-backups/prod/ --to-revision 8812 --identity key.txt --confirm kube-etcd",
    "recover --confirm kube-etcd --assume-down master-2,master-3 --dry-run",
    "drain --timeout 30m",
    "undrain",
    "undrain --node master-2",
    "backup save /var/backups/etcd/",
    "backup list s3://etcd-backups/prod/",
    "backup verify snapshot.db",
    "backup extract --prefix /registry/configmaps/shop/ --to-time 2026-01-02T03:04:05Z",
    "backup extract --prefix /registry/secrets/shop/ --to-revision 8812 --put --confirm kube-etcd",
    "backup drill --identity key.txt",
    "defrag",
    "pki init --host 10.0.0.11,10.0.0.12,10.0.0.13",
    "pki issue --host 10.0.0.14",
    "pki issue --client prometheus",
    "pki check --host 10.0.0.11",
    "pki rotate --validity 90d",
    "pki rotate --if-older-than 30d",
    "pki rotate-ca",
    "pki rotate-ca --confirm clients-trust",
    "pki confirm clients-moved",
    "demo --keep",
    "completions bash",
];

/// The examples of the top-level `--help`.
const FIRST_STEPS: [&str; 5] = ["demo", EXAMPLES[0], "init", "status", "doctor"];

pub fn add_to(program: clap::Command) -> clap::Command {
    let after_help = format!("{}\n\n{EXIT_STATUS}", section(&FIRST_STEPS));
    program.after_help(after_help).mut_subcommands(|command| add_below("", command))
}

fn add_below(parent: &str, command: clap::Command) -> clap::Command {
    let path = format!("{parent}{} ", command.get_name());
    let own: Vec<_> = EXAMPLES.iter().copied().filter(|it| format!("{it} ").starts_with(&path)).collect();
    let command = if own.is_empty() { command } else { command.after_help(section(&own)) };
    command.mut_subcommands(|command| add_below(&path, command))
}

fn section(examples: &[&str]) -> String {
    examples.iter().fold("Examples:".into(), |text, example| format!("{text}\n  etcd-warden {example}"))
}
