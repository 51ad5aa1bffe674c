//! Reports a binding that cannot carry a file which its capability takes or returns.

use stipule_capabilities::{FileAction, HttpBinding, OutputFormat, file_arguments, is_file_schema};
use stipule_plan::expression::Expression;
use stipule_plan::policy::Contract;
use stipule_source::yaml::{Node, Read};
use stipule_source::{Code, Diagnostic};

use super::Binding;

/// Rejects a file argument that the binding has no way to send.
pub(super) fn check_arguments(binding: &Binding, contract: &Contract, entry: &Node) -> Read<()> {
    let Some(schema) = &contract.input_schema else {
        return Ok(());
    };

    for name in file_arguments(schema) {
        match binding {
            Binding::Http(request) => check_request(request, name)?,
            Binding::Files(files) if files.action != FileAction::WriteFile => {
                let message = format!("this action cannot take the file `{name}`");
                let error = entry.nearest("/files/action").invalid(message);
                return Err(error.help("to write a file, use `action: write_file`"));
            }
            Binding::Files(_) if name != "file" => {
                let message = format!("`write_file` takes its file as `file`, not as `{name}`");
                return Err(entry.nearest("/input_schema").invalid(message));
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_request(request: &HttpBinding, name: &str) -> Read<()> {
    let mut expressions = vec![&request.url];
    for formula in [&request.query, &request.headers].into_iter().flatten() {
        expressions.extend(formula.expressions());
    }

    for expression in expressions {
        if inserts_whole(expression, name) {
            let message =
                format!("`args.{name}` is a file, which a URL, a query or a header cannot carry");
            let error = Diagnostic::error(Code::InvalidValue, message, expression.span());
            let help = format!("send it in `body`, or use a property such as `args.{name}.name`");
            return Err(error.help(help));
        }
    }
    Ok(())
}

/// Returns whether a template has an argument as it is, or all of the arguments.
fn inserts_whole(template: &Expression, name: &str) -> bool {
    let text: String = template.text().split_whitespace().collect();
    text.contains("${{args}}") || text.contains(&format!("${{{{args.{name}}}}}"))
}

/// Rejects a result that is to be a file, if the binding cannot return one.
pub(super) fn check_result(
    binding: &Binding,
    contract: &Contract,
    output: Option<OutputFormat>,
    entry: &Node,
) -> Read<()> {
    let schema = contract.output_schema.as_ref();
    let has_file_schema = schema.is_some_and(is_file_schema);
    let is_file_output = output == Some(OutputFormat::File);

    if let Binding::Http(request) = binding {
        let is_download = is_file_output || (has_file_schema && request.result.is_none());
        if is_download && request.pagination.is_some() {
            let message = "a response that is a file cannot have `paginate`";
            return Err(entry.nearest("/http/paginate").invalid(message));
        }
        if is_download && request.method == "HEAD" {
            let message = "the response to HEAD has no body, so it cannot be a file";
            return Err(entry.nearest("/http/method").invalid(message));
        }
        // The schema then describes what `result` makes of the response.
        if request.result.is_some() {
            return Ok(());
        }
    }

    if let Binding::Files(files) = binding
        && has_file_schema
        && files.action != FileAction::ReadFile
    {
        let error = entry
            .nearest("/files/action")
            .invalid("this action cannot return a file");
        return Err(error.help("to read a file as a file, use `action: read_file`"));
    }
    if has_file_schema && output == Some(OutputFormat::Text) {
        let message = "`output: text` gives a string, but the `output_schema` is a file";
        return Err(entry
            .nearest("/output")
            .invalid(message)
            .help("remove `output`"));
    }
    if is_file_output && schema.is_some() && !has_file_schema {
        let message = "`output: file` gives a file, but the `output_schema` is not `type: file`";
        return Err(entry.nearest("/output").invalid(message));
    }
    Ok(())
}
