//! The flow check distrusts the input, and counts only an approval that comes after the model.

use indoc::{formatdoc, indoc};

use super::{ALLOW_PAY, Shop};
use crate::support::array;

/// Creates a shop in which `crm` reads private data, and `pay` sends data out under this rule.
fn shop_with_labels(pay_rule: &str) -> Shop {
    let shop = Shop::new("", &[]);
    let url = shop.bank.url();
    shop.project.configure(&formatdoc! {"
        capabilities:
          crm:
            risk: read_only
            labels: [private]
            command: [echo, '1']
          pay:
            risk: write
            labels: [outbound]
            http:
              url: {url}/pay
        policy:
          - allow: crm
          - {pay_rule}
    "});
    let gate = indoc! {"
        steps:
          ok: {approval: Go?}
    "};
    shop.project.write_workflow("gate", gate);
    shop
}

/// A workflow in which the model `draft` reads the input and private data, and `send` sends the
/// draft out. The fields say where an approval comes in.
#[derive(Default)]
struct Leak {
    /// The step `ok`, if there is one.
    approval: Option<&'static str>,
    /// The step that `draft` waits for, if any.
    draft_needs: &'static str,
    /// The step that `send` waits for, if any.
    send_needs: &'static str,
}

impl Leak {
    fn workflow(&self) -> String {
        let template = indoc! {"
            steps:
              read: {call: crm}
              draft:
                skill: echo
                needs: [DRAFT_NEEDS]
                with:
                  text: ${{ input.text }} ${{ steps.read.output }}
              send:
                call: pay
                needs: [SEND_NEEDS]
                with:
                  text: ${{ steps.draft.output.text }}
        "};
        let mut workflow = template
            .replace("DRAFT_NEEDS", self.draft_needs)
            .replace("SEND_NEEDS", self.send_needs);
        if let Some(approval) = self.approval {
            workflow += &format!("  ok: {approval}\n");
        }
        workflow
    }
}

/// Returns whether a workflow passes the flow check, and asserts that it has no other errors.
#[track_caller]
fn is_safe(shop: &Shop, workflow: &str) -> bool {
    shop.project.write_workflow("flow", workflow);
    let report = shop.cli("check flow --json").json();

    let errors: Vec<_> = array(&report["diagnostics"])
        .iter()
        .filter(|diagnostic| diagnostic["severity"] == "error")
        .collect();
    for error in &errors {
        assert_eq!(error["code"], "unsafe-flow", "{report}");
    }
    errors.is_empty()
}

#[test]
fn only_an_approval_between_the_model_and_the_call_counts() {
    let shop = shop_with_labels(ALLOW_PAY);

    assert!(!is_safe(&shop, &Leak::default().workflow()));

    let before_the_model = Leak {
        approval: Some("{approval: Go?}"),
        draft_needs: "ok",
        ..Leak::default()
    };
    assert!(!is_safe(&shop, &before_the_model.workflow()));

    for approval in ["{approval: Go?}", "{workflow: gate}"] {
        let beside_the_model = Leak {
            approval: Some(approval),
            send_needs: "ok",
            ..Leak::default()
        };
        assert!(!is_safe(&shop, &beside_the_model.workflow()), "{approval}");
    }

    for approval in [
        "{approval: Go?, needs: [draft]}",
        "{workflow: gate, needs: [draft]}",
    ] {
        let after_the_model = Leak {
            approval: Some(approval),
            send_needs: "ok",
            ..Leak::default()
        };
        assert!(is_safe(&shop, &after_the_model.workflow()), "{approval}");
    }
}

#[test]
fn an_approval_does_not_cover_a_second_model_after_it() {
    let shop = shop_with_labels(ALLOW_PAY);
    let workflow = indoc! {"
        steps:
          read: {call: crm}
          draft:
            skill: echo
            with:
              text: ${{ input.text }} ${{ steps.read.output }}
          ok:
            approval: Go?
            needs: [draft]
          again:
            skill: echo
            needs: [ok]
            with: ${{ steps.draft.output }}
          send:
            call: pay
            with:
              text: ${{ steps.again.output.text }}
    "};

    assert!(!is_safe(&shop, workflow));
}

#[test]
fn a_workflow_can_vouch_for_its_own_input_only() {
    let shop = shop_with_labels(ALLOW_PAY);
    let trusting = Leak::default().workflow() + "input_labels: []";
    assert!(is_safe(&shop, &trusting));

    let parent = indoc! {"
        steps:
          inner:
            workflow: inner
            with: ${{ input }}
    "};
    shop.project.write_workflow("inner", &trusting);
    assert!(!is_safe(&shop, parent));
}

#[test]
fn an_input_that_is_both_untrusted_and_private_is_a_leak_by_itself() {
    let shop = shop_with_labels(ALLOW_PAY);
    let workflow = indoc! {"
        input_labels: [untrusted, private]
        steps:
          draft:
            skill: echo
            with:
              text: ${{ input.text }}
          send:
            call: pay
            with:
              text: ${{ steps.draft.output.text }}
    "};

    assert!(!is_safe(&shop, workflow));
}

#[test]
fn a_run_keeps_the_approval_that_its_proof_relied_on() {
    let rule_with_approval = "{allow: pay, approval: true}";
    let shop = shop_with_labels(rule_with_approval);
    let leak = Leak {
        approval: Some("{approval: Start?}"),
        draft_needs: "ok",
        ..Leak::default()
    };
    shop.project.write_workflow("flow", &leak.workflow());
    shop.waits("run flow --set text=hi");

    shop.project
        .edit("stipule.yaml", rule_with_approval, ALLOW_PAY);
    let run = shop.waits("approve last");

    assert_eq!(run["waiting"][0]["step"], "send");
    assert_eq!(shop.payments(), 0);
}
