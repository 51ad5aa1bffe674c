//! Tests each scheme on a fixed request, and on changed copies of it.

use std::time::Duration;

use super::*;
use crate::key::KeyError;

const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3";
const BODY: &[u8] = br#"{"id":"evt_1"}"#;
const TIME: u64 = 1_700_000_000;
const SIGNING_SCHEMES: [Scheme; 4] = [
    Scheme::Standard,
    Scheme::GitHub,
    Scheme::Stripe,
    Scheme::Slack,
];

fn signed_headers(scheme: Scheme) -> HeaderMap {
    let pairs: &[(&'static str, &str)] = match scheme {
        Scheme::Standard => &[
            ("webhook-id", "msg_1"),
            ("webhook-timestamp", "1700000000"),
            (
                "webhook-signature",
                "v1,NQSOTgcFlH7OshtTV4fg8MK8rd2QI5eDPbMW+zU+HBg=",
            ),
        ],
        Scheme::GitHub => &[(
            "x-hub-signature-256",
            "sha256=10196dacb8f87b66d9d08790f09f659b17ce4beb837b7a8bb245e807efc17686",
        )],
        Scheme::Stripe => &[(
            "stripe-signature",
            "t=1700000000,v1=2b43d286961a9f731c0edd3f4b5a8d005801a0227e63bc4520fce83befe3cb4c",
        )],
        Scheme::Slack => &[
            ("x-slack-request-timestamp", "1700000000"),
            (
                "x-slack-signature",
                "v0=230865d79df86a5e8ab3e6a66b2368e6f090976ae1cb716585e1b5cc20e56d44",
            ),
        ],
        Scheme::Token => &[],
    };

    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        headers.insert(*name, value.parse().unwrap());
    }
    headers
}

fn receive(
    scheme: Scheme,
    headers: &HeaderMap,
    body: &[u8],
    now: u64,
) -> Result<Received, Refusal> {
    let verifier = Verifier::new(scheme, vec![Key::new(scheme, SECRET).unwrap()]);
    verifier.receive(headers, body, UNIX_EPOCH + Duration::from_secs(now))
}

#[test]
fn a_signed_time_holds_for_five_minutes_either_way() {
    for scheme in [Scheme::Standard, Scheme::Stripe, Scheme::Slack] {
        let at = |now| receive(scheme, &signed_headers(scheme), BODY, now).err();
        let seconds = 301;
        let limit = 300;

        assert_eq!(at(TIME - 300), None);
        assert_eq!(at(TIME + 300), None);
        assert_eq!(at(TIME + 301), Some(Refusal::TooOld { seconds, limit }));
        assert_eq!(at(TIME - 301), Some(Refusal::TooNew { seconds, limit }));
    }
}

#[test]
fn any_change_to_a_body_is_refused() {
    for scheme in SIGNING_SCHEMES {
        let headers = signed_headers(scheme);
        assert!(receive(scheme, &headers, BODY, TIME).is_ok());

        for bit in 0..BODY.len() * 8 {
            let mut body = BODY.to_vec();
            body[bit / 8] ^= 1 << (bit % 8);

            let result = receive(scheme, &headers, &body, TIME);

            assert_eq!(result, Err(Refusal::WrongSignature));
        }
    }
}

#[test]
fn a_changed_header_is_refused_or_keeps_the_id() {
    let id_of = |received| match received {
        Received::Delivery(delivery) => delivery.id,
        _ => None,
    };
    let mut random = fastrand::Rng::with_seed(7);

    for _ in 0..5000 {
        let scheme = random.choice(SIGNING_SCHEMES).unwrap();
        let mut headers = signed_headers(scheme);
        let original_id = id_of(receive(scheme, &headers, BODY, TIME).unwrap());

        let index = random.usize(..headers.len());
        let value = headers.values_mut().nth(index).unwrap();
        let mut bytes = value.as_bytes().to_vec();
        let position = random.usize(..bytes.len());
        let byte = *random.choice(b"01af=,.+ v\xc3\xff").unwrap();
        match random.u8(..3) {
            0 => bytes.truncate(position),
            1 => bytes.insert(position, byte),
            _ => bytes[position] = byte,
        }
        *value = bytes.try_into().unwrap();

        if let Ok(received) = receive(scheme, &headers, BODY, TIME) {
            assert_eq!(id_of(received), original_id, "{headers:?}");
        }
    }
}

#[test]
fn a_secret_without_a_key_in_it_is_refused() {
    for (scheme, secret, error) in [
        (Scheme::GitHub, "", KeyError::Empty),
        (Scheme::Standard, "whsec_", KeyError::Empty),
        (Scheme::Standard, "whsec_==", KeyError::Empty),
        (Scheme::Standard, "two words", KeyError::NotBase64),
    ] {
        assert_eq!(Key::new(scheme, secret).err(), Some(error));
    }
}
