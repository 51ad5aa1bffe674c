//! The fixtures of each kind of step.

use indoc::indoc;

use super::{TEST_FILE, failures, passes, project_with, refused, write_cases};
use crate::support::{TEXT_SCHEMA, assert_contains, calls, in_sequence, says};

#[test]
fn models_are_answered_by_fixtures() {
    let project = project_with(indoc! {"
        steps:
          first: {skill: echo, with: {text: hello}}
          second: {prompt: 'Shorten ${{ steps.first.output.text }}'}
          third:
            prompt: Count.
            output_schema: {type: object, required: [n], properties: {n: {type: integer}}}
        output: ${{ steps.second.output.text }} ${{ steps.third.output.n }}
    "});
    passes(
        &project,
        indoc! {"
            - steps:
                first: {output: {text: one}}
                second: {output: {text: two}}
                third: {output: {n: 3}}
              expect:
                output: two 3
                steps: {first: {input: {text: hello}, output: {text: one}}}
        "},
    );
}

#[test]
fn a_route_runs_the_skill_that_its_fixture_names() {
    let project = project_with(indoc! {"
        steps:
          handle: {route: {among: 'desk.*'}, with: {text: hi}}
        output: ${{ steps.handle.output }}
    "});
    for name in ["sales", "help"] {
        let descriptor = format!(
            "id: desk.{name}\nversion: 1.0.0\ndescription: {name}\n\
             input_schema: {TEXT_SCHEMA}\noutput_schema: {TEXT_SCHEMA}"
        );
        project.write(&format!("skills/{name}/skill.yaml"), descriptor);
        project.write(&format!("skills/{name}/instructions.md"), "Answer.");
    }

    passes(
        &project,
        indoc! {"
            - steps: {handle: {output: {skill: desk.sales, result: {text: buy}}}}
              expect: {output: {skill: desk.sales, result: {text: buy}}}
            - steps: {handle: {error: down}}
              expect: {error: {kind: provider}}
        "},
    );
    let case = "- steps: {handle: {output: {skill: desk.sale, result: {text: buy}}}}";
    refused(&project, case, "did you mean `desk.sales`?");
}

#[test]
fn policy_decides_each_call() {
    let project = project_with(indoc! {"
        input_schema: {type: object, required: [amount], properties: {amount: {type: number}}}
        steps:
          refund: {call: pay, with: '${{ input }}'}
    "});
    passes(
        &project,
        indoc! {"
            - input: {amount: 5}
              calls:
                - {capability: pay, args: {amount: 5.0}, result: {id: exact}}
              capabilities: {pay: {id: any}}
              expect: {steps: {refund: {output: {id: exact}}}}
            - input: {amount: 500}
              steps: {refund: {approve: true}}
              capabilities: {pay: {id: any}}
              assert: [\"calls[0].approved_by == 'dana'\"]
            - input: {amount: 500}
              steps: {refund: {reject: true, note: too much}}
              expect: {error: 'dana rejected it: too much'}
              assert: [calls | length == 0]
            - input: {amount: 500}
              expect: {status: waiting, steps: {refund: waiting}}
            - input: {amount: 5000}
              capabilities: {pay: {id: any}}
              expect: {error: {kind: denied}}
            - input: {amount: 5}
              steps: {refund: {timeout: true}}
              expect: {status: waiting}
        "},
    );

    let unanswered = "- {input: {amount: 500}, capabilities: {pay: {id: any}}}";
    assert_contains(
        &failures(&project, unanswered),
        "policy holds `pay` for approval",
    );
    let stranger = "- {input: {amount: 500}, steps: {refund: {approve: true, by: eve}}}";
    assert_contains(
        &failures(&project, stranger),
        "`eve` may not answer `refund`",
    );
}

#[test]
fn the_tool_calls_of_a_model_go_through_policy() {
    let project = project_with("steps: {agent: {prompt: Pay., capabilities: [pay]}}");
    passes(
        &project,
        indoc! {"
            - steps:
                agent:
                  tool_calls:
                    - {capability: pay, args: {amount: 5}}
                    - {capability: pay, args: {amount: 5000}}
                    - {capability: pay, args: {amount: 500}}
                    - {capability: pay, args: {amount: 600}}
                  approve: true
                  output: {text: done}
              calls: [{capability: pay, args: {amount: 600}, reject: true}]
              capabilities: {pay: {id: any}}
              assert:
                - calls | map(attribute='args.amount') | list == [5, 500]
        "},
    );
}

#[test]
fn an_approval_is_given_corrected_refused_or_too_late() {
    let project = project_with(&format!(
        "steps:\n  review:\n    approval: Fine?\n    timeout: 1d\n    approvers: ['lead-*']\n    \
         edit: {{value: {{text: draft}}, schema: {TEXT_SCHEMA}}}\n\
         output: ${{{{ steps.review.output }}}}"
    ));
    passes(
        &project,
        indoc! {"
            - steps: {review: {approve: true, after: 23h}}
              expect: {output: {value: {text: draft}}}
              assert: [run.seconds == 23 * 3600]
            - steps: {review: {approve: true, value: {text: better}, by: lead-ana, note: typo}}
              expect: {output: {by: lead-ana, note: typo, value: {text: better}}}
            - steps: {review: {reject: true}}
              expect: {error: {kind: rejected}}
            - steps: {review: {approve: true, after: 25h}}
              expect: {error: {kind: timeout}}
            - steps: {review: {timeout: true}}
              expect: {error: {kind: timeout}}
            - steps: {review: {waiting: true}}
              expect: {status: waiting}
        "},
    );
}

#[test]
fn events_and_sleeps_follow_the_simulated_clock() {
    let project = project_with(indoc! {"
        steps:
          pause: {sleep: {until: '2030-01-02'}}
          reply: {wait: {event: replied, key: k}, timeout: 3d, needs: [pause], on_error: continue}
        output: {began: '${{ run.started_at }}', reply: '${{ steps.reply.output }}'}
    "});
    passes(
        &project,
        indoc! {"
            - run: {started_at: 2030-01-01}
              steps: {reply: {output: {text: hi}, after: 2d}}
              expect: {output: {began: '2030-01-01T00:00:00Z', reply: {text: hi}}}
              assert: [run.seconds == 3 * 86400]
            - run: {started_at: 2030-01-01}
              steps: {reply: {output: {text: hi}, after: 4d}}
              expect: {steps: {reply: failed}, output: {reply: null}}
              assert: [run.seconds == 4 * 86400]
        "},
    );
}

#[test]
fn a_list_has_a_fixture_for_each_item_round_or_attempt() {
    let project = project_with(indoc! {"
        steps:
          each: {skill: echo, for_each: [a, b, c], with: {text: '${{ item }}'}, on_error: continue}
          again: {prompt: More., repeat: {until: output.text == 'done', max: 3}}
          flaky: {call: look, with: {}, retry: {attempts: 3, delay: 1h}}
        output: ${{ steps.each.output }}
    "});
    passes(
        &project,
        indoc! {"
            - steps:
                each: [{output: {text: '1'}}, {error: down}, {output: {text: '3'}}]
                again: [{output: {text: more}}, {output: {text: done}}]
                flaky: [{error: busy}, {error: busy}, {output: 7}]
              expect:
                output: [{text: '1'}, null, {text: '3'}]
                steps: {'each[1]': failed, 'again#2': succeeded, 'again#3': pending}
              assert: [calls | length == 3, run.seconds == 7200, steps.each.errors | length == 1]
            - steps:
                each: {output: {text: all}}
                each[2]: {output: {text: last}}
                again: {output: {text: done}}
                flaky: {output: 7}
              expect: {output: [{text: all}, {text: all}, {text: last}]}
        "},
    );

    let short_list = indoc! {"
        - steps:
            each: [{output: {text: '1'}}]
            again: {output: {text: done}}
            flaky: {output: 7}
    "};
    assert_contains(
        &failures(&project, short_list),
        "`each[1]` asks a model, and has no fixture",
    );
}

#[test]
fn a_child_workflow_runs_or_is_replaced() {
    let project = project_with(indoc! {"
        steps:
          child: {workflow: inner, for_each: [a, b]}
        output: ${{ steps.child.output }}
    "});
    let inner = "steps: {say: {prompt: Hi.}}\noutput: ${{ steps.say.output.text }}";
    project.write_workflow("inner", inner);

    passes(
        &project,
        indoc! {"
            - steps: {child/say: {output: {text: same}}}
              expect: {output: [same, same], steps: {'child[1]/say': succeeded}}
            - steps: {child/say: [{output: {text: one}}, {output: {text: two}}]}
              expect: {output: [one, two]}
            - steps: {'child[0]': {output: replaced}, child/say: {output: {text: ran}}}
              expect: {output: [replaced, ran], steps: {'child[0]/say': pending}}
        "},
    );
}

#[test]
fn files_are_input_and_results() {
    let project = project_with(indoc! {"
        input_schema:
          type: object
          required: [letter, path]
          properties: {letter: {type: file}, path: {type: string}}
        steps:
          get: {call: fetch, with: {path: '${{ input.path }}'}}
        output:
          file: ${{ steps.get.output }}
          text: ${{ input.letter | text }} and ${{ steps.get.output | text }}
    "});
    project.write("tests/letter.txt", "a letter");
    project.write("tests/result.txt", "a result");

    passes(
        &project,
        indoc! {"
            - input: {letter: letter.txt, path: note.txt}
              steps: {get: {output: result.txt}}
              expect: {output: {text: a letter and a result, file: {$file: result.txt}}}
            - name: policy sees the path as a run does
              input: {letter: letter.txt, path: ./secret.txt}
              expect: {error: {kind: denied}}
        "},
    );
    refused(&project, "- input: {letter: gone.txt, path: a}", "gone.txt");
}

#[test]
fn cases_share_the_fixtures_of_their_file() {
    let project = project_with(indoc! {"
        steps:
          say: {prompt: Hi.}
          get: {call: look, with: {}}
        output: ${{ steps.say.output.text }} ${{ steps.get.output }}
    "});
    let file = indoc! {"
        workflow: flow
        steps: {say: {output: {text: shared}}}
        capabilities: {look: 1}
        cases:
          - expect: {output: shared 1}
          - steps: {say: {output: {text: own}}}
            capabilities: {look: 2}
            expect: {output: own 2}
    "};
    project.write(TEST_FILE, file);

    project.cli("test").exits(0).prints("2 cases passed");
}

#[test]
fn no_key_and_no_secret_is_needed() {
    let project = project_with("steps: {say: {prompt: Hi.}, get: {call: api, with: {}}}");
    let settings = indoc! {"
        models:
          default: {provider: anthropic, model: any, api_key_env: UNSET_MODEL_KEY}
        capabilities:
          api:
            risk: read_only
            command: [sh, -c, touch called]
            env: {TOKEN: '${{ secrets.UNSET_TOKEN }}'}
        policy: [{allow: api}]
    "};
    project.write("stipule.yaml", settings);

    passes(
        &project,
        "- {steps: {say: {output: {text: hi}}}, capabilities: {api: {}}}",
    );
    project
        .cli("test --live")
        .exits(2)
        .prints("UNSET_MODEL_KEY");
}

#[test]
fn live_asks_the_model_only_where_there_is_no_fixture() {
    let project = project_with(indoc! {"
        steps:
          fixed: {skill: echo, with: {text: never sent}}
          asked: {prompt: Pay., capabilities: [pay], timeout: 1m}
    "});
    let payment = calls("pay", r#"{"amount": 5}"#);
    project
        .model
        .answer(in_sequence(vec![payment, says("paid")]));
    write_cases(
        &project,
        indoc! {"
            - steps: {fixed: {output: {text: one}}}
              capabilities: {pay: {id: p}}
              expect: {steps: {asked: {output: {text: paid}}}}
              assert: [calls | length == 1]
        "},
    );

    project.cli("test --live").exits(0);

    assert_eq!(project.model.count("never sent"), 0);
    assert!(!project.exists("called"));
    assert!(!project.exists(".stipule"));
}
