//! Where the etcd of a static pod listens, by its manifest.

use std::net::SocketAddr;

use serde_json::Value;

/// Whether the manifest's `--listen-client-urls` has `address`.
pub fn listens_at(manifest: &str, address: SocketAddr) -> bool {
    // A gateway asks several times a second.
    if !manifest.contains(&address.to_string()) {
        return false;
    }
    let pod: Value = serde_saphyr::from_str(manifest).unwrap_or_default();
    let containers = items(&pod["spec"]["containers"]);
    let words =
        containers.flat_map(|it| items(&it["command"]).chain(items(&it["args"]))).filter_map(Value::as_str);
    // A flag's value follows `=`, or is the next word.
    let words: Vec<_> = words.flat_map(|word| word.splitn(2, '=')).collect();
    let lists =
        words.array_windows().filter(|[flag, _]| flag.trim_start_matches('-') == "listen-client-urls");
    let mut urls = lists.flat_map(|[_, list]| list.split(','));
    urls.any(|url| url.trim().split_once("://").is_some_and(|(_, at)| at.parse() == Ok(address)))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    const KUBEADM: &str = include_str!("../../tests/fixtures/adopt/kubeadm-1.34.yaml");

    fn listens(manifest: &str) -> bool {
        super::listens_at(manifest, "127.0.0.1:2379".parse().unwrap())
    }

    #[test]
    fn only_the_flag_says_where_an_etcd_listens_however_the_file_is_saved() {
        assert!(listens(KUBEADM) && listens(&format!("\u{feff}{}", KUBEADM.replace('\n', " # edited\r\n"))));
        let with_args = |args: &str| listens(&format!("spec: {{containers: [{{args: [{args}]}}]}}"));
        assert!(with_args("--listen-client-urls, 'https://192.0.2.1:2379,https://127.0.0.1:2379'"));
        assert!(!with_args("'--listen-client-urls=https://127.0.0.1:23790'"));
        assert!(!with_args("'--etcd-servers=https://127.0.0.1:2379'"));
        assert!(!listens("metadata: {annotations: {a: '--listen-client-urls=https://127.0.0.1:2379'}}"));
    }
}
