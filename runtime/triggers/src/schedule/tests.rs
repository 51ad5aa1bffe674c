//! Examples of schedules, and properties that hold around every clock change of every zone.

use super::*;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

fn schedule(line: &str, zone: &str) -> Schedule {
    Schedule {
        line: CronLine::parse(line).unwrap(),
        zone: Zone::named(zone).unwrap(),
    }
}

fn times_between(schedule: &Schedule, after: UnixSeconds, until: UnixSeconds) -> Vec<UnixSeconds> {
    let mut times = Vec::new();
    let mut next = schedule.next_after(after).unwrap();
    while next <= until {
        times.push(next);
        next = schedule.next_after(next).unwrap();
    }
    times
}

#[track_caller]
fn assert_fires(line: &str, zone: &str, from: &str, expected: &[&str]) {
    let schedule = schedule(line, zone);
    let mut at = schedule.zone.parse_time(from).unwrap();
    for time in expected {
        at = schedule.next_after(at).unwrap();
        assert_eq!(schedule.zone.format(at), *time, "{line}");
    }
}

#[test]
fn a_time_of_day_fires_once_across_both_clock_changes() {
    let spring = ["2027-03-28T03:00:00+02:00", "2027-03-28T14:30:00+02:00"];
    assert_fires("30 2,14 * * *", "Europe/Berlin", "2027-03-28", &spring);
    let autumn = ["2027-10-31T02:30:00+02:00", "2027-10-31T14:30:00+01:00"];
    assert_fires("30 2,14 * * *", "Europe/Berlin", "2027-10-31", &autumn);

    let midnight = ["2024-09-08T01:00:00-03:00", "2024-09-08T12:00:00-03:00"];
    assert_fires(
        "0 */12 * * *",
        "America/Santiago",
        "2024-09-07T13:00",
        &midnight,
    );
    let next_day = ["2024-03-31T00:00:00-01:00", "2024-04-30T23:30:00-01:00"];
    assert_fires("30 23 30 * *", "America/Nuuk", "2024-03-01", &next_day);
}

#[test]
fn an_interval_goes_on_through_a_repeated_hour() {
    let times = [
        "2027-10-31T02:30:00+02:00",
        "2027-10-31T02:00:00+01:00",
        "2027-10-31T02:30:00+01:00",
        "2027-10-31T03:00:00+01:00",
    ];
    assert_fires(
        "*/30 1-5 * * *",
        "Europe/Berlin",
        "2027-10-31T00:00:00Z",
        &times,
    );
}

#[test]
fn lines_are_read_as_people_type_them() {
    // 1 January 2027 is a Friday.
    for (line, expected) in [
        ("  0\t9  * * mon-fri\n", "2027-01-01T09:00:00Z"),
        ("00 09 * * Monday", "2027-01-04T09:00:00Z"),
        ("0 9 * * 7", "2027-01-03T09:00:00Z"),
        ("0 9 * * SAT-SUN", "2027-01-02T09:00:00Z"),
        ("0 9 1 march ?", "2027-03-01T09:00:00Z"),
        ("0 9 L feb *", "2027-02-28T09:00:00Z"),
        ("0 9 * * MON#2", "2027-01-11T09:00:00Z"),
        ("0 9 * * 5L", "2027-01-29T09:00:00Z"),
        ("0 9 15 * MON", "2027-01-04T09:00:00Z"),
        ("0 0 29 2 *", "2028-02-29T00:00:00Z"),
        ("0/15 * * * *", "2027-01-01T00:15:00Z"),
        ("*/60 * * * *", "2027-01-01T01:00:00Z"),
        ("*/10 * * * * *", "2027-01-01T00:00:10Z"),
        ("@Daily", "2027-01-02T00:00:00Z"),
    ] {
        assert_fires(line, "utc", "2027-01-01", &[expected]);
    }
}

#[test]
fn a_bad_line_is_refused_with_its_cause() {
    for (line, cause) in [
        ("", "but this has 0"),
        ("0 2 * *", "but this has 4"),
        ("0 24 * * *", "`24` is not a valid hour"),
        ("0 22-2 * * *", "`22-2` is not a valid hour"),
        ("*/90 * * * *", "`*/90` is not a valid minute"),
        ("*/0 * * * *", "`*/0` is not a valid minute"),
        ("0 2 * * ? *", "`?` is not a valid month"),
        ("0 2 * * funday", "`FUNDAY` is not a valid weekday"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 31 4,6 *", "never fires"),
        ("@reboot", "`@reboot` is not a schedule"),
        ("CRON_TZ=UTC 0 2 * * *", "cannot have a time zone"),
    ] {
        let message = CronLine::parse(line).unwrap_err().message;
        assert!(message.contains(cause), "{line}: {message}");
    }
}

#[test]
fn a_random_line_is_refused_or_fires() {
    let parts = [
        "*", "*", "*", "0", "1", "7", "31", "99999", "-", ",", "/", "L", "W", "#", "?", "+", "MON",
        "é",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let mut fields = ["*", "*", "*", "*", "*"].map(str::to_owned);
        let field = &mut fields[random.usize(..5)];
        field.clear();
        for _ in 0..random.usize(1..5) {
            *field += parts[random.usize(..parts.len())];
        }

        if let Ok(line) = CronLine::parse(&fields.join(" ")) {
            let zone = Zone::UTC;
            assert!(
                Schedule { line, zone }.next_after(0).is_some(),
                "{fields:?}"
            );
        }
    }
}

/// Calls `check` with each zone, and a few of its clock changes since 2000.
fn for_clock_changes(seed: u64, check: impl Fn(&str, UnixSeconds, &mut fastrand::Rng)) {
    let mut random = fastrand::Rng::with_seed(seed);
    let start = Timestamp::from_second(Zone::UTC.parse_time("2000-01-01").unwrap()).unwrap();

    let mut checked = 0;
    for name in Zone::all_names() {
        let Some(zone) = Zone::named(&name) else {
            continue;
        };
        let changes = zone.0.following(start).take(70);
        let mut changes: Vec<_> = changes.map(|change| change.timestamp()).collect();
        random.shuffle(&mut changes);
        for change in changes.iter().take(6) {
            check(&name, change.as_second(), &mut random);
            checked += 1;
        }
    }
    assert!(checked > 1000);
}

#[test]
fn a_daily_job_fires_when_clocks_first_reach_its_time_on_each_day() {
    for_clock_changes(2, |name, change, random| {
        let zone = Zone::named(name).unwrap().0;
        let clock = |at| zone.to_datetime(Timestamp::from_second(at).unwrap());

        // Clocks change on quarter hours or just after, so this time is often jumped or repeated.
        let time =
            clock(change - 1).time() + jiff::SignedDuration::from_secs(1 + 900 * random.i64(-5..5));
        let daily = schedule(&format!("{} {} * * *", time.minute(), time.hour()), name);

        // This walks through real time, and knows nothing of offsets.
        let start = change - 2 * DAY;
        let until = change + 2 * DAY;
        let mut due = clock(start).date().to_datetime(time);
        let mut expected = Vec::new();
        for at in (start..=until).step_by(900) {
            while due <= clock(at) {
                due = due.tomorrow().unwrap();
                if at > start && expected.last() != Some(&at) {
                    expected.push(at);
                }
            }
        }
        assert_eq!(
            times_between(&daily, start, until),
            expected,
            "{name} {time} {change}"
        );
    });
}

#[test]
fn a_frequent_job_keeps_its_pace() {
    for_clock_changes(3, |name, change, random| {
        let minutes = [5, 15][random.usize(..2)];
        let frequent = schedule(&format!("*/{minutes} * * * *"), name);

        let times = times_between(&frequent, change - 2 * HOUR, change + 2 * HOUR);
        assert_eq!(times.len() as i64, 4 * 60 / minutes, "{name} {change}");
        for pair in times.windows(2) {
            assert_eq!(pair[1] - pair[0], minutes * 60, "{name} {change}");
        }
    });
}

#[test]
fn servers_agree_on_the_times_whenever_they_look() {
    let lines = [
        "30 2 * * *",
        "0 0 * * *",
        "0 */2 * * *",
        "15 * * * *",
        "*/20 0-3 * * *",
    ];
    for_clock_changes(4, |name, change, random| {
        let schedule = schedule(lines[random.usize(..lines.len())], name);
        let start = change - 2 * DAY;
        let times = times_between(&schedule, start, change + 2 * DAY);

        for now in [change - 1, change, change + random.i64(-2 * HOUR..2 * HOUR)] {
            let latest = times.iter().copied().rfind(|at| *at <= now);
            let next = times.iter().copied().find(|at| *at > now);
            assert_eq!(schedule.latest_between(start, now), latest, "{name} {now}");
            assert_eq!(schedule.next_after(now), next, "{name} {now}");
        }
    });
}
