//! Dialling with one of a set's identities.

use crate::etcd::Dialer;
use crate::pki::Identity;

pub fn dialer(identity: &Identity) -> Dialer {
    Dialer::new(identity.client_config().map_err(|error| error.0))
}
