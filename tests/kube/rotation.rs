//! New Secret objects, for a static pod whose etcd the API server does not store in.

use anyhow::{Result, ensure};

use crate::bed::{Bed, SECRETS};
use crate::host::{self, local_status, shell, until, warden};

pub fn story(bed: &Bed) -> Result<()> {
    // The API server's own etcd stays on the first set.
    shell("cp -r secrets next")?;
    let serial = || anyhow::Ok(local_status()?["tls"]["certificates"][0]["serial"].take());
    let (old, member) = (serial()?, host::static_member()?);
    change_secrets(bed, "rotate")?;
    until("new leaves", || Ok(serial()? != old && local_status()?["tls"]["served"] == true))?;
    ensure!(host::static_member()? == member, "the member was restarted");

    change_secrets(bed, "rotate-ca")?;
    for gate in ["clients-trust", "clients-reissued"] {
        until(gate, || Ok(local_status()?["activity"]["fix"].to_string().contains(gate)))?;
        warden(&format!("pki rotate-ca --confirm {gate}"))?;
    }
    until("the rotation's end", || Ok(warden("history")?.contains("finished the CA")))?;
    let files = "next/etcd-client-tls/etcd-client";
    let verified = format!("--cacert {files}-ca.crt --cert {files}.crt --key {files}.key");
    shell(&format!("curl --fail --noproxy '*' {verified} https://192.0.2.1:2379/health"))?;
    bed.await_ready(1)
}

fn change_secrets(bed: &Bed, command: &str) -> Result<()> {
    warden(&format!("pki {command} --secrets-dir=next"))?;
    SECRETS.iter().try_for_each(|name| {
        bed.apply(&bed.kubectl(&format!(
            "create secret generic {name} --from-file=next/{name} --dry-run=client -o json"
        ))?)
    })
}
