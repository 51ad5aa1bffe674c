//! The projects that `stipule init` can write. Each is a copy of one in this repository.

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Template {
    /// Extract the facts from a customer's message, and draft a reply
    Intake,
    /// Triage a ticket from a webhook, ask the customer, and refund (needs Python 3)
    Support,
    /// Review a git diff with three parallel reviewers (needs Python 3)
    CodeReview,
    /// Implement, test and review a task with SKILL.md skills
    FeatureTeam,
    /// Read invoices from a folder, take corrections, and check them against orders
    Invoices,
}

/// The content of a template.
pub(super) struct Files {
    /// The text of `stipule.yaml`.
    pub settings: &'static str,
    /// The path and the content of every other file.
    pub others: &'static [(&'static str, &'static [u8])],
}

macro_rules! files_in {
    ($folder:literal, [$($path:literal,)*]) => {
        Files {
            settings: include_str!(concat!("../../../", $folder, "/stipule.yaml")),
            others: &[$(($path, include_bytes!(concat!("../../../", $folder, "/", $path))),)*],
        }
    };
}

const INTAKE: Files = files_in!(
    ".",
    [
        "tests/intake.test.yaml",
        "workflows/intake.yaml",
        "skills/intake/extract/skill.yaml",
        "skills/intake/extract/instructions.md",
        "skills/intake/extract/prompt.j2",
        "skills/intake/extract/evals/cases.yaml",
        "skills/intake/acknowledge/skill.yaml",
        "skills/intake/acknowledge/instructions.md",
        "skills/intake/acknowledge/prompt.j2",
        "skills/intake/acknowledge/evals/cases.yaml",
    ]
);

const SUPPORT: Files = files_in!(
    "examples/support",
    [
        ".gitignore",
        "data/helpdesk.json",
        "schemas/Customer.yaml",
        "schemas/Message.yaml",
        "schemas/Receipt.yaml",
        "schemas/Refund.yaml",
        "schemas/Reply.yaml",
        "schemas/Ticket.yaml",
        "schemas/TicketId.yaml",
        "skills/draft_reply/evals/cases.yaml",
        "skills/draft_reply/instructions.md",
        "skills/draft_reply/knowledge/tone.md",
        "skills/draft_reply/skill.yaml",
        "skills/triage/evals/cases.yaml",
        "skills/triage/instructions.md",
        "skills/triage/knowledge/triage.md",
        "skills/triage/skill.yaml",
        "tools/helpdesk.py",
        "tests/ask_customer.test.yaml",
        "tests/support.test.yaml",
        "workflows/ask_customer.yaml",
        "workflows/support.yaml",
    ]
);

const CODE_REVIEW: Files = files_in!(
    "examples/code-review",
    [
        "schemas/Review.json",
        "skills/code_review/evals/cases.yaml",
        "skills/code_review/examples/good_review.md",
        "skills/code_review/examples/missed_bug.md",
        "skills/code_review/instructions.md",
        "skills/code_review/knowledge/review_principles.md",
        "skills/code_review/prompt.j2",
        "skills/code_review/schemas/input.json",
        "skills/code_review/schemas/output.json",
        "skills/code_review/skill.yaml",
        "skills/merge_findings/evals/cases.yaml",
        "skills/merge_findings/instructions.md",
        "skills/merge_findings/skill.yaml",
        "tools/git_diff.py",
        "tests/review.test.yaml",
        "workflows/review.yaml",
    ]
);

const FEATURE_TEAM: Files = files_in!(
    "examples/feature-team",
    [
        ".agentic.json",
        ".agents/skills/go-engineer/SKILL.md",
        ".agents/skills/implement/SKILL.md",
        ".agents/skills/python-engineer/SKILL.md",
        ".agents/skills/typescript-engineer/SKILL.md",
        ".atskills/.autotrigger",
        ".atskills/team/definition-of-done/SKILL.md",
        ".atskills/team/security-review/SKILL.md",
        "project_context.json",
        "skills/stack/evals/cases.yaml",
        "skills/stack/instructions.md",
        "skills/stack/skill.yaml",
        "tests/feature.test.yaml",
        "workflows/feature.yaml",
    ]
);

const INVOICES: Files = files_in!(
    "examples/invoices",
    [
        ".gitignore",
        "data/orders.csv",
        "inbox/.gitignore",
        "samples/batch.csv",
        "samples/desks.pdf",
        "samples/lunch.jpg",
        "samples/paper.pdf",
        "schemas/Document.yaml",
        "schemas/Invoice.yaml",
        "skills/read/evals/cases.yaml",
        "skills/read/instructions.md",
        "skills/read/skill.yaml",
        "tests/invoice.test.yaml",
        "tests/payments.test.yaml",
        "workflows/invoice.yaml",
        "workflows/payments.yaml",
    ]
);

impl Template {
    pub(super) fn files(self) -> Files {
        match self {
            Self::Intake => INTAKE,
            Self::Support => SUPPORT,
            Self::CodeReview => CODE_REVIEW,
            Self::FeatureTeam => FEATURE_TEAM,
            Self::Invoices => INVOICES,
        }
    }

    pub(super) fn has_images(self) -> bool {
        self == Self::Invoices
    }

    pub(super) fn workflow(self) -> &'static str {
        match self {
            Self::Intake => "intake",
            Self::Support => "support",
            Self::CodeReview => "review",
            Self::FeatureTeam => "feature",
            Self::Invoices => "invoice",
        }
    }

    /// Returns a command that runs the workflow. `stipule` is how to call the program.
    pub(super) fn first_run(self, stipule: &str) -> String {
        let run = format!("{stipule} run {}", self.workflow());
        match self {
            Self::Intake => format!(
                "{run} --set 'message=I am Maria Lopez. The blender in order 48213 is cracked.'"
            ),
            Self::Support => format!("{run} --set ticket_id=T-2"),
            Self::CodeReview => format!("REPOSITORY=/path/to/repo {run} --set base=HEAD~1"),
            Self::FeatureTeam => format!("{run} --set 'task=Add an endpoint that lists invoices.'"),
            Self::Invoices => format!("{run} --set document=samples/desks.pdf"),
        }
    }
}
