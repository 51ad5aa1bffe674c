//! Reads `notify` and `server.public_url`, which say where notices go and what they link to.

mod address;

use stipule_contracts::Digest;
use stipule_engine::store::{NoticeKind, NoticeRoute};
use stipule_source::Report;
use stipule_source::yaml::{self, Fields, Node, Read};
use stipule_webhooks::{Endpoint, Scheme};
use url::Url;

use self::address::{Address, parse_http_url};
use super::variables::Variables;
use super::webhook_secret::WebhookSecret;
use crate::error::Result;
use crate::project_dir::ProjectDir;

/// The label of each route lists them all, and has to fit into a database's index.
const MAX_DESTINATIONS: usize = 100;

const KINDS: &[(&str, NoticeKind)] = &[
    ("approval", NoticeKind::Approval),
    ("in_doubt", NoticeKind::InDoubt),
    ("run_failed", NoticeKind::RunFailed),
    ("run_succeeded", NoticeKind::RunSucceeded),
    ("rollback", NoticeKind::Rollback),
];

/// Where a project's notices go.
#[derive(Clone, Default)]
pub struct NotifyConfig {
    /// The destinations. Entries with the same URL are one destination.
    pub destinations: Vec<DestinationConfig>,
    /// The address at which people reach the server, if the settings give one.
    pub public_url: Option<Url>,
}

/// One address that gets notices.
#[derive(Clone)]
pub struct DestinationConfig {
    /// The id that its notices are stored under. It depends only on how the URL is written, so
    /// undelivered notices follow a URL or a key that is replaced in the environment.
    pub id: String,
    kinds: Vec<NoticeKind>,
    address: Address,
    protocol: Protocol,
    /// Its place among the destinations with the same protocol and host, from 1.
    ordinal: usize,
}

#[derive(Clone, PartialEq, Eq)]
enum Protocol {
    Webhook(WebhookSecret),
    Slack,
}

impl NotifyConfig {
    /// Reads only these settings, and leaves out the entries that have mistakes. A rollback must
    /// be announced whatever else is wrong with the file.
    pub fn load(dir: &ProjectDir) -> Self {
        let Some(document) = document_with_notify(dir) else {
            return Self::default();
        };
        let report = Report::default();
        let variables = Variables::resolve(&document, &report);
        let read = |fields: &mut Fields<'_>| Some(Self::read(fields, &variables));
        Fields::read(&document, "`stipule.yaml`", &report, read).unwrap_or_default()
    }

    /// Returns which kinds of notice go to which destinations.
    ///
    /// A route's label has the destination's id, its role, and the ids of the other destinations.
    /// The last two tell a destination that is rewritten later from one that is removed.
    pub fn routes(&self) -> Vec<NoticeRoute> {
        let mut routes = Vec::new();
        for destination in &self.destinations {
            let mut label = vec![destination.id.clone(), destination.role()];
            for other in &self.destinations {
                if other.id != destination.id {
                    label.push(other.id.clone());
                }
            }
            routes.push(NoticeRoute {
                destination: label.join(" "),
                kinds: destination.kinds.clone(),
            });
        }
        routes
    }

    /// Returns the destination of the route with this label, if the settings still have its URL.
    pub fn destination(&self, label: &str) -> Option<&DestinationConfig> {
        let id = label.split(' ').next()?;
        self.destinations.iter().find(|known| known.id == id)
    }

    /// Returns the destination that has taken the place of the route with this label. That is the
    /// only one with the same role that has been added since.
    pub fn successor(&self, label: &str) -> Option<&DestinationConfig> {
        let has_word = |word: &str| label.split(' ').any(|written| written == word);
        let successors: Vec<_> = self
            .destinations
            .iter()
            .filter(|new| has_word(&new.role()) && !has_word(&new.id))
            .collect();
        match successors[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    /// Reads the settings from the top level of `stipule.yaml`.
    pub(super) fn read(fields: &mut Fields<'_>, variables: &Variables) -> Self {
        let report = fields.report();
        let mut config = Self {
            destinations: Vec::new(),
            public_url: read_public_url(fields.node(), variables, report),
        };

        for node in fields.optional("notify", Node::list).unwrap_or_default() {
            let read = |entry: &mut Fields<'_>| read_destination(entry, variables);
            if let Some(destination) = Fields::read(node, "an entry of `notify`", report, read) {
                report.keep(config.add(destination, node));
            }
        }
        config
    }

    fn add(&mut self, mut new: DestinationConfig, node: &Node) -> Read<()> {
        let Some(known) = self
            .destinations
            .iter_mut()
            .find(|known| known.id == new.id)
        else {
            if self.destinations.len() == MAX_DESTINATIONS {
                let message = format!("`notify` can have at most {MAX_DESTINATIONS} URLs");
                return Err(node.invalid(message));
            }
            while self
                .destinations
                .iter()
                .any(|known| known.name() == new.name())
            {
                new.ordinal += 1;
            }
            self.destinations.push(new);
            return Ok(());
        };

        if known.protocol != new.protocol {
            let error = node.invalid("an earlier entry has this `url` with another `secret`");
            return Err(error.help("give both entries the same `secret`, which may be a list"));
        }
        known.kinds.extend(new.kinds);
        Ok(())
    }
}

impl DestinationConfig {
    /// Returns a name for people, such as `webhook example.com`. It holds no secret, and so no
    /// path. The second one on a host is `webhook example.com #2`.
    pub fn name(&self) -> String {
        let name = format!("{} {}", self.protocol.key(), self.address.describe());
        match self.ordinal {
            1 => name,
            ordinal => format!("{name} #{ordinal}"),
        }
    }

    /// Makes the endpoint. Fails if the environment lacks its URL or its key.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let url = self.address.resolve()?;
        match &self.protocol {
            Protocol::Webhook(secret) => Ok(Endpoint::webhook(url, secret.keys(Scheme::Standard)?)),
            Protocol::Slack => Ok(Endpoint::slack(url)),
        }
    }

    /// Returns its protocol and its kinds as one word, such as `slack,approval,rollback`.
    fn role(&self) -> String {
        let mut parts = vec![self.protocol.key()];
        for (name, kind) in KINDS {
            if self.kinds.contains(kind) {
                parts.push(name);
            }
        }
        parts.join(",")
    }

    /// Returns the environment variables whose values are secrets.
    pub(crate) fn secret_variables(&self) -> Vec<String> {
        let mut variables = self.address.secret_variables();
        if let Protocol::Webhook(secret) = &self.protocol {
            variables.extend_from_slice(secret.variables());
        }
        variables
    }
}

impl Protocol {
    fn key(&self) -> &'static str {
        match self {
            Self::Webhook(_) => "webhook",
            Self::Slack => "slack",
        }
    }
}

/// Parses `stipule.yaml`, unless a look at its text shows that it has no `notify`.
fn document_with_notify(dir: &ProjectDir) -> Option<Node> {
    let source = dir.files().open(dir.config_file()?, None).ok()?;
    if !source.text().contains("notify") {
        return None;
    }
    yaml::parse(&source).ok()
}

fn read_destination(entry: &mut Fields<'_>, variables: &Variables) -> Option<DestinationConfig> {
    // A tool that reads YAML 1.1 takes the key `on` for a boolean, and writes it back as `true`.
    let is_rewritten = entry.node().get("on").is_none() && entry.node().get("true").is_some();
    let on = if is_rewritten { "true" } else { "on" };
    let kinds = entry.required(on, |node| read_kinds(&variables.fill(node)?));

    let (key, node) = entry.one_of(&["webhook", "slack"])?;
    let (address, protocol) = Fields::read(node, &format!("`{key}`"), entry.report(), |fields| {
        let address = fields.required("url", |node| Address::read(node, variables));
        let protocol = match key {
            "webhook" => Protocol::Webhook(fields.required("secret", WebhookSecret::read)?),
            _ => Protocol::Slack,
        };
        Some((address?, protocol))
    })?;

    let digest = Digest::of_bytes(address.as_written().as_bytes());
    Some(DestinationConfig {
        id: format!("{key}-{}", digest.short()),
        kinds: kinds?,
        address,
        protocol,
        ordinal: 1,
    })
}

fn read_kinds(node: &Node) -> Read<Vec<NoticeKind>> {
    let kinds = node.each(|item| item.word("kind of notice", KINDS))?;
    if kinds.is_empty() {
        return Err(node.invalid("`on` must name at least one kind of notice, such as `approval`"));
    }
    Ok(kinds)
}

fn read_public_url(document: &Node, variables: &Variables, report: &Report) -> Option<Url> {
    // The reader of `server` reports a variable that has no value.
    let written = document.get("server")?.get("public_url")?;
    let node = variables.fill(written).ok()?;
    if node.is_null() {
        return None;
    }

    let url = parse_http_url(report.keep(node.text())?);
    if !url.as_ref().is_some_and(is_base_of_links) {
        let error = node.invalid("`public_url` must be a URL such as `https://flows.example.com`");
        report.add(error.help("it goes into every notice, so it can have no user and no query"));
        return None;
    }
    url
}

fn is_base_of_links(url: &Url) -> bool {
    let has_user = !url.username().is_empty() || url.password().is_some();
    !has_user && url.query().is_none() && url.fragment().is_none()
}
