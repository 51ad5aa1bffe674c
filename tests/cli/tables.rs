//! Batches from tables as people save them.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::{BINARY, Outcome, Project, pluck, run_to_end};

const ORDER_FIELDS: &str = indoc! {"
    {zip: {type: string}, total: {type: number}, due_date: {type: string, format: date},
      paid: {type: boolean}, city: {type: string}}"};
const CLEAN: &str = indoc! {"
    zip,total,due_date,paid,city
    007,1234.5,2026-01-15,true,Köln
    010,-3,2026-03-04,false,
"};

/// Creates a project whose workflow returns its input, which has these properties.
pub(crate) fn returning_input(properties: &str) -> Project {
    let properties = properties.replace('\n', " ");
    Project::with_workflow(&formatdoc! {"
        input_schema:
          type: object
          properties: {properties}
        steps:
          a:
            value: ${{{{ input }}}}
        output: ${{{{ steps.a.output }}}}
    "})
}

fn run_batch(project: &Project, name: &str, content: impl AsRef<[u8]>) -> Outcome {
    project.write(name, content);
    project.cli(&format!("run flow --batch {name}"))
}

#[track_caller]
fn outputs(outcome: Outcome) -> Value {
    pluck(&outcome.exits(0).json_lines(), "/output").into()
}

fn clean_orders() -> Value {
    json!([
        {"zip": "007", "total": 1234.5, "due_date": "2026-01-15", "paid": true, "city": "Köln"},
        {"zip": "010", "total": -3, "due_date": "2026-03-04", "paid": false},
    ])
}

#[test]
fn a_table_as_people_save_it_gives_the_result_of_a_clean_one() {
    let project = returning_input(ORDER_FIELDS);
    let german = indoc! {"
        Offene Posten, Januar;;;;;;
        ;;;;;;
        ;ZIP;Total ;Due Date;Paid;Clerk;CITY
        ;007;1.234,50 €;15.01.2026;WAHR;Ann;Köln

        ;010;-3,00 €;04.03.2026;FALSCH;Bo;
        ;;;;;;
    "};
    let american = indoc! {r#"
        city, zip, total, due-date, paid
        Köln, 007, "$1,234.50", 1/15/2026, Yes
        city, zip, total, due-date, paid
        , ="010", ($3.00), 3/4/2026, N
    "#};
    let tabs = CLEAN.replace(',', "\t");
    let utf16 = format!("\u{feff}{tabs}");
    let list = serde_json::to_string_pretty(&clean_orders()).unwrap();
    let forms: [(&str, Vec<u8>); 11] = [
        ("clean.csv", CLEAN.into()),
        (
            "bom.csv",
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        ),
        ("mac.csv", CLEAN.replace('\n', "\r").into()),
        (
            "sep.csv",
            format!("sep=^\n{}", CLEAN.replace(',', "^")).into(),
        ),
        (
            "windows.csv",
            CLEAN.chars().map(|character| character as u8).collect(),
        ),
        ("tabs.tsv", tabs.into()),
        (
            "unicode.txt",
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        ("german.csv", german.into()),
        ("american.csv", american.into()),
        ("list.json", list.into()),
        ("compact.json", clean_orders().to_string().into()),
    ];

    for (name, content) in forms {
        let from_file = run_batch(&project, name, content);
        let from_pipe = project.shell(&format!("cat {name} | {BINARY} run flow --batch -"));

        assert_eq!(outputs(from_file), clean_orders(), "{name}");
        assert_eq!(outputs(from_pipe), clean_orders(), "{name}");
    }
}

#[test]
fn cells_fill_nested_fields_lists_enums_and_times() {
    let project = returning_input(indoc! {"
        {customer: {type: object, required: [age], properties: {name: {type: string},
          age: {type: [integer, 'null']}}}, tags: {type: array, items: {type: string}},
          state: {enum: [in_progress, done]}, at: {type: string, format: date-time}}"});
    let table = indoc! {r#"
        Customer.Name,customer.age,tags,state,at
        Ann,"1,234","[""a"", ""b""]",In Progress,2026-01-15 14:30
        Bo,,007,DONE,2026-01-15T14:30:00+01:00
    "#};

    let expected = json!([
        {
            "customer": {"name": "Ann", "age": 1234},
            "tags": ["a", "b"],
            "state": "in_progress",
            "at": "2026-01-15T14:30:00Z",
        },
        {
            "customer": {"name": "Bo", "age": null},
            "tags": ["007"],
            "state": "done",
            "at": "2026-01-15T14:30:00+01:00",
        },
    ]);
    assert_eq!(outputs(run_batch(&project, "in.csv", table)), expected);
}

#[test]
fn the_rest_of_a_column_decides_what_a_cell_means() {
    let project = returning_input(ORDER_FIELDS);
    let first = |table: &str| outputs(run_batch(&project, "in.csv", table))[0].clone();

    assert_eq!(first("total\n1,234\n5,5\n"), json!({"total": 1.234}));
    assert_eq!(first("total\n1,234\n5.5\n"), json!({"total": 1234}));
    assert_eq!(first("zip,total\n1,1.234\n")["total"], 1.234);
    assert_eq!(
        first("due_date\n03/04/2026\n13/04/2026\n")["due_date"],
        "2026-04-03"
    );
    assert_eq!(
        first("due_date\n03/04/2026\n04/13/2026\n")["due_date"],
        "2026-03-04"
    );
    assert_eq!(first("zip,ZIP\n,007\n"), json!({"zip": "007"}));
}

#[test]
fn what_is_ambiguous_or_broken_is_refused_with_its_place_and_its_cause() {
    let project = returning_input(ORDER_FIELDS);
    let tables = [
        (
            "zip;total\n\n1;1,234\n",
            "row 3: column B (`total`): `1,234` can mean 1234 or 1.234",
        ),
        (
            "zip;total\n1;1.234\n",
            "no other cell of the column shows which",
        ),
        (
            "total\n1,234\n1,5\n1.5\n",
            "the column has cells of both kinds",
        ),
        (
            "due_date\n03/04/2026\n",
            "can mean 2026-04-03 or 2026-03-04",
        ),
        ("due_date\n1/15/26\n", "four-digit year"),
        ("total\n15%\n", "has a percent sign"),
        ("paid\nmaybe\n", "`maybe` is not a boolean"),
        (
            "zip,ZIP\n1,2\n",
            "row 2: the columns A (`zip`) and B (`ZIP`) give different values",
        ),
        (
            "zip,total\n1,1,5\n",
            "row 2: it has 3 cells and the header has 2",
        ),
        ("zip,total,,\na,1,50,\n", "`1,50` may be one number"),
        (
            "zip,city\n1,\"Bonn\n2,Ulm\n",
            "row 2 has a quote that is never closed",
        ),
        ("007,12\n010,13\n", "no header that names a field"),
        ("[{\"zip\": \"1\"},\n {\"zip\": 2}]", "item 2: "),
        ("[{\"zip\": \"1\"},\n", "its list is never closed"),
        ("PK\u{3}\u{4}rubbish", "is not an xlsx workbook"),
    ];

    for (table, message) in tables {
        run_batch(&project, "in.csv", table)
            .exits(2)
            .prints(message);
    }
    run_batch(&project, "in.csv", b"city\n\xcc\xee\xf1\xea\xe2\xe0\n")
        .exits(2)
        .prints("row 2 is not UTF-8 or Windows-1252");
    assert_eq!(project.json("runs list"), json!([]));
}

#[test]
fn without_a_schema_every_column_is_text_and_no_row_is_taken_for_a_title() {
    let project = Project::with_workflow("{steps: {a: {value: 1}}, output: '${{ input }}'}");
    let read = |table: &str| outputs(run_batch(&project, "in.csv", table));

    assert_eq!(
        read("Title\n\na;b.c\n1;2\n"),
        json!([{"a": "1", "b": {"c": "2"}}])
    );
    assert_eq!(
        read("text\nhi, you\nbye\n"),
        json!([{"text": "hi, you"}, {"text": "bye"}])
    );
    assert_eq!(read("a,b,,,\n1,x,3,y,5\n"), json!([{"a": "1", "b": "x"}]));
}

#[test]
fn a_path_in_a_cell_starts_from_the_table() {
    let project = returning_input("{document: {type: file}}");
    project.write("data/scans/a.txt", "hello");

    let runs = outputs(run_batch(
        &project,
        "data/in.csv",
        "Document\nscans/a.txt\n",
    ));

    assert_eq!(runs[0]["document"]["name"], "a.txt");
    assert_eq!(runs[0]["document"]["bytes"], 5);
    run_batch(&project, "data/in.csv", "document\nscans/b.txt\n")
        .exits(2)
        .prints("row 2: ")
        .prints("b.txt");
}

#[test]
fn a_mutated_table_is_read_or_refused() {
    let project = returning_input(ORDER_FIELDS);
    let mut random = fastrand::Rng::with_seed(1);
    let odd_bytes = b"\",;\t\r\n-.:[{\xff\xc3\x00 e9";
    for _ in 0..40 {
        let mut table = CLEAN.as_bytes().to_vec();
        for _ in 0..3 {
            let place = random.usize(..table.len());
            table[place] = odd_bytes[random.usize(..odd_bytes.len())];
        }

        let outcome = run_batch(&project, "in.csv", &table);

        assert!(
            [0, 2].contains(&outcome.code),
            "{table:?}: {}",
            outcome.stderr
        );
    }
}

/// Runs a Python script in the project, to write workbooks with the libraries that people use.
fn write_workbooks(project: &Project, script: &str) {
    run_to_end(project.program("python3").arg("-"), script).exits(0);
}

#[test]
#[ignore = "needs Python"]
fn a_workbook_gives_the_result_of_a_clean_table() {
    let project = returning_input(ORDER_FIELDS);
    let script = indoc! {r##"
        from datetime import date
        import openpyxl, xlsxwriter

        book = openpyxl.Workbook()
        book.active.append(["Open items", "prepared by Ann"])
        book.active.append(["See the next sheet"])
        sheet = book.create_sheet("Orders")
        sheet.append(["January"])
        sheet.append([])
        sheet.append([None, "ZIP", "Total", "Due Date", "Paid", "City"])
        sheet.append([None, 7, 1234.5, date(2026, 1, 15), True, "Köln"])
        sheet.append([None, "010", "-3,00 €", date(2026, 3, 4), "no"])
        sheet["B4"].number_format = "000"
        book.save("openpyxl.xlsx")

        with xlsxwriter.Workbook("xlsxwriter.xlsx", {"date_1904": True}) as book:
            day = book.add_format({"num_format": "dd/mm/yy"})
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["zip", "total", "due_date", "paid", "city"])
            sheet.write_row(1, 0, ["007", None, None, True, "Köln"])
            sheet.write_formula(1, 1, "=1234+0.5", None, 1234.5000000000002)
            sheet.write_row(2, 0, ["010", -3, None, False])
            sheet.write_column(1, 2, [date(2026, 1, 15), date(2026, 3, 4)], day)
            old = book.add_worksheet("Old")
            old.write_column(0, 0, ["zip", "999"])
            old.hide()
    "##};
    write_workbooks(&project, script);

    for name in ["openpyxl.xlsx", "xlsxwriter.xlsx"] {
        let from_file = project.cli(&format!("run flow --batch {name}"));
        let from_pipe = project.shell(&format!("cat {name} | {BINARY} run flow --batch -"));

        assert_eq!(outputs(from_file), clean_orders(), "{name}");
        assert_eq!(outputs(from_pipe), clean_orders(), "{name}");
    }
}

#[test]
#[ignore = "needs Python"]
fn an_odd_workbook_is_read_or_refused_with_the_cause() {
    let project = returning_input(ORDER_FIELDS);
    let script = indoc! {r##"
        import openpyxl, zipfile

        def save(name, **sheets):
            book = openpyxl.Workbook()
            for title, cells in sheets.items():
                sheet = book.create_sheet(title)
                for place, value in cells.items():
                    sheet[place] = value
            book.save(name)

        save("two.xlsx", Jan={"A1": "zip", "A2": "1"}, Feb={"A1": "zip", "A2": "2"})
        save("far.xlsx", Data={"A1": "zip", "A2": "1", "XFD1048576": "stray"})
        save("cells.xlsx", Data={"A1": "total", "A2": "=1+1", "A3": "#DIV/0!"})
        with zipfile.ZipFile("bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as bomb:
            bomb.writestr("xl/sharedStrings.xml", b" " * (129 << 20))
    "##};
    write_workbooks(&project, script);
    let run = |arguments: &str| project.cli(&format!("run flow --batch {arguments}"));

    run("two.xlsx")
        .exits(2)
        .prints("`Jan` and `Feb`")
        .prints("--sheet");
    assert_eq!(outputs(run("two.xlsx --sheet feb")), json!([{"zip": "2"}]));
    run("two.xlsx --sheet Fev")
        .exits(2)
        .prints("did you mean `Feb`?");
    assert_eq!(outputs(run("far.xlsx")), json!([{"zip": "1"}]));
    run("cells.xlsx")
        .exits(2)
        .prints("row 2: column A (`total`): its formula has no value")
        .prints("row 3: column A (`total`): it has the error `#DIV/0!`");
    run("bomb.xlsx")
        .exits(2)
        .prints("unpacks to more than 128 MiB");
}
