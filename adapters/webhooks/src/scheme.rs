//! The ways in which senders prove that a request is theirs.

/// How a webhook's sender authenticates its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Standard Webhooks signs the id, the time and the body.
    Standard,
    /// GitHub signs only the body.
    GitHub,
    /// Stripe signs the time and the body.
    Stripe,
    /// Slack signs the time and the body.
    Slack,
    /// The sender signs nothing, and sends the secret itself in a header.
    Token,
}

impl Scheme {
    /// Lists every scheme with its name in `stipule.yaml`, in the order of the variants.
    pub const NAMES: &[(&str, Self)] = &[
        ("standard", Self::Standard),
        ("github", Self::GitHub),
        ("stripe", Self::Stripe),
        ("slack", Self::Slack),
        ("token", Self::Token),
    ];

    /// Returns the name of the scheme in `stipule.yaml`.
    pub fn name(self) -> &'static str {
        let (name, _) = Self::NAMES[self as usize];
        name
    }
}
