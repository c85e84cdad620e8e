//! Subject alternative names, and the limits that a CA sets on them.

use std::fmt;
use std::mem::discriminant;
use std::net::IpAddr;

use url::Url;
use x509_parser::extensions::{self, GeneralName, GeneralSubtree};

/// A subject alternative name, of the four kinds that Go knows.
#[derive(Clone, PartialEq, Eq)]
pub enum Name {
    Dns(String),
    /// An address's bytes. In a constraint, an address and then its mask.
    Ip(Vec<u8>),
    Email(String),
    Uri(String),
}

/// The names that a CA permits and excludes in the certificates below it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct NameConstraints {
    permitted: Vec<Name>,
    excluded: Vec<Name>,
    pub has_unknown_kind: bool,
}

impl Name {
    pub fn of(name: &GeneralName) -> Option<Self> {
        Some(match *name {
            GeneralName::DNSName(name) => Self::Dns(name.to_ascii_lowercase()),
            GeneralName::IPAddress(bytes) => Self::Ip(bytes.into()),
            GeneralName::RFC822Name(mailbox) => Self::Email(mailbox.into()),
            GeneralName::URI(uri) => Self::Uri(uri.into()),
            _ => return None,
        })
    }

    /// An address or a DNS name, as text.
    pub fn host(&self) -> Option<String> {
        match self {
            Self::Dns(name) => Some(name.clone()),
            Self::Ip(bytes) => {
                let v4 = <[u8; 4]>::try_from(&**bytes).map(IpAddr::from);
                v4.or_else(|_| <[u8; 16]>::try_from(&**bytes).map(IpAddr::from)).ok().map(|ip| ip.to_string())
            }
            Self::Email(_) | Self::Uri(_) => None,
        }
    }

    pub fn is_well_formed(&self) -> bool {
        match self {
            Self::Ip(_) => self.host().is_some(),
            Self::Dns(text) | Self::Email(text) | Self::Uri(text) => text.is_ascii(),
        }
    }

    /// The part that a constraint on domains applies to.
    fn domain(&self) -> Option<String> {
        let domain = match self {
            Self::Dns(name) => name.clone(),
            Self::Email(mailbox) => mailbox.rsplit_once('@')?.1.into(),
            Self::Uri(uri) => Url::parse(uri).ok()?.host()?.to_string(),
            Self::Ip(_) => return None,
        };
        let is_address =
            matches!(self, Self::Uri(_)) && (domain.starts_with('[') || domain.parse::<IpAddr>().is_ok());
        (is_domain(&domain) && !is_address).then(|| domain.to_ascii_lowercase())
    }

    fn is_within(&self, subtree: &Self) -> bool {
        match (self, subtree) {
            (Self::Ip(address), Self::Ip(range)) => {
                let (network, mask) = range.split_at(range.len() / 2);
                address.len() == network.len()
                    && address.iter().zip(network).zip(mask).all(|((own, net), mask)| (own ^ net) & mask == 0)
            }
            (Self::Email(own), Self::Email(mailbox)) if mailbox.contains('@') => own
                .rsplit_once('@')
                .zip(mailbox.rsplit_once('@'))
                .is_some_and(|(own, theirs)| own.0 == theirs.0 && own.1.eq_ignore_ascii_case(theirs.1)),
            (Self::Dns(_), Self::Dns(parent))
            | (Self::Email(_), Self::Email(parent))
            | (Self::Uri(_), Self::Uri(parent)) => self.domain().is_some_and(|domain| {
                domain.strip_suffix(&parent.to_ascii_lowercase()).is_some_and(|rest| {
                    rest.is_empty() || rest.ends_with('.') || parent.is_empty() || parent.starts_with('.')
                })
            }),
            _ => false,
        }
    }

    /// As `is_within`, but also true for a wildcard that could stand for the excluded name.
    fn may_be_within(&self, subtree: &Self) -> bool {
        let stands_for = |own: &str, theirs: &str| {
            own.strip_prefix("*.")
                .is_some_and(|parent| theirs.split_once('.').is_some_and(|it| it.1 == parent))
        };
        self.is_within(subtree)
            || matches!((self, subtree), (Self::Dns(own), Self::Dns(theirs)) if stands_for(own, theirs))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(text) | Self::Email(text) | Self::Uri(text) => f.write_str(text),
            Self::Ip(_) => f.write_str(&self.host().unwrap_or_default()),
        }
    }
}

impl NameConstraints {
    pub fn of(extension: &extensions::NameConstraints) -> Self {
        let names = |subtrees: &Option<Vec<GeneralSubtree>>| -> Vec<_> {
            subtrees.iter().flatten().map(|subtree| Name::of(&subtree.base)).collect()
        };
        let (permitted, excluded) =
            (names(&extension.permitted_subtrees), names(&extension.excluded_subtrees));
        Self {
            has_unknown_kind: permitted.iter().chain(&excluded).any(Option::is_none),
            permitted: permitted.into_iter().flatten().collect(),
            excluded: excluded.into_iter().flatten().collect(),
        }
    }

    fn is_empty(&self) -> bool {
        self.permitted.is_empty() && self.excluded.is_empty()
    }

    pub fn is_well_formed(&self) -> bool {
        let is_subtree = |text: &str| text.is_empty() || is_domain(text.strip_prefix('.').unwrap_or(text));
        let is_sound = |subtree: &Name| match subtree {
            Name::Dns(text) => is_subtree(text),
            Name::Email(text) => is_subtree(text.rsplit_once('@').map_or(text.as_str(), |it| it.1)),
            Name::Uri(text) => is_subtree(text) && text.parse::<IpAddr>().is_err(),
            Name::Ip(range) => matches!(range.len(), 8 | 32) && is_prefix(range.split_at(range.len() / 2).1),
        };
        (self.has_unknown_kind || !self.is_empty())
            && self.permitted.iter().chain(&self.excluded).all(is_sound)
    }

    /// Whether they allow `name`. A kind of name of which none is listed as permitted is not limited.
    pub fn allow(&self, name: &Name) -> bool {
        let is_readable = matches!(name, Name::Ip(_)) || name.domain().is_some();
        let mut permitted =
            self.permitted.iter().filter(|it| discriminant(*it) == discriminant(name)).peekable();
        let is_permitted = permitted.peek().is_none() || permitted.any(|subtree| name.is_within(subtree));
        self.is_empty()
            || (is_readable && is_permitted && !self.excluded.iter().any(|it| name.may_be_within(it)))
    }
}

fn is_domain(text: &str) -> bool {
    text.split('.').all(|label| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_graphic()))
}

fn is_prefix(mask: &[u8]) -> bool {
    let mut rest = mask.iter().skip_while(|byte| **byte == u8::MAX);
    rest.next().is_none_or(|byte| byte.leading_ones() == byte.count_ones()) && rest.all(|byte| *byte == 0)
}
