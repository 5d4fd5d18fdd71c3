//! `omit` and `secret`: no byte of the value leaves the process.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use clickhouse_sink::{ClickHouseSink, Commit, SinkEvent, SinkField};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::*;

fn row<T: ClickHouseSink>(commit: &Commit<T>) -> Value {
    serde_json::from_str(&commit.to_json_row()).unwrap()
}

fn state_of<T: ClickHouseSink>(state: &T) -> String {
    row(&Commit::new("a", 1, time(), state).unwrap())["state"].as_str().unwrap().to_owned()
}

fn payload_of(payload: &impl Serialize) -> String {
    row(&commit("a", 1).event("E", 1, payload).unwrap())["events"][2][2].as_str().unwrap().to_owned()
}

#[test]
fn omit_reaches_nested_copies_of_the_state() {
    type Reports = Vec<User>;

    #[derive(Serialize, SinkField)]
    struct Team {
        #[sink(skip)]
        locked: Vec<Mutex<User>>,
    }

    #[derive(Serialize, SinkField)]
    struct Contact {
        name: &'static str,
        password: Option<&'static str>,
        reports: u8,
        team: u8,
        other: u8,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "user")]
    struct User {
        #[sink(omit)]
        password: &'static str,
        name: &'static str,
        reports: Reports,
        team: Team,
        other: BTreeSet<BTreeMap<&'static str, u8>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[sink(expand)]
        contact: Option<Contact>,
    }

    let user = |name, reports, locked| User {
        password: "hunter2",
        name,
        reports,
        team: Team { locked },
        other: BTreeSet::new(),
        contact: None,
    };
    let leaf = |name| user(name, Vec::new(), Vec::new());
    let mut boss = user("a", vec![user("b", vec![leaf("c")], Vec::new())], vec![Mutex::new(leaf("d"))]);
    boss.other.insert([("password", 7)].into());
    boss.contact = Some(Contact { name: "e", password: Some("has a column"), reports: 0, team: 0, other: 0 });

    let expected = serde_json::to_string(&boss).unwrap().replace(r#""password":"hunter2","#, "");
    assert_mentions(&expected, &[r#""password":7"#, "has a column"]);
    assert_eq!(state_of(&boss), expected);
}

#[test]
fn omit_reaches_the_state_inside_an_event() {
    #[derive(Clone, Copy, Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "user", events = Event)]
    struct User {
        name: &'static str,
        #[sink(omit)]
        password: &'static str,
    }

    #[derive(SinkField)]
    #[expect(dead_code)]
    struct UserColumns {
        name: String,
        #[sink(skip)]
        password: String,
    }

    #[derive(Serialize, SinkEvent)]
    enum Event {
        Created(#[sink(as = UserColumns)] User),
        Merged {
            #[sink(skip)]
            others: Vec<User>,
            #[serde(flatten)]
            #[sink(skip)]
            into: User,
        },
        /// Has the state's keys, as columns of its own.
        Hinted {
            name: &'static str,
            #[sink(not_secret)]
            password: &'static str,
        },
    }

    let user = User { name: "ada", password: "hunter2" };
    let events = [
        Event::Created(user),
        Event::Merged { others: vec![user], into: user },
        Event::Hinted { name: "a", password: "hint" },
    ];
    let commit = events.iter().try_fold(Commit::new("a", 1, time(), &user).unwrap(), Commit::typed_event).unwrap();
    let commit = commit.event("Untyped", 1, &json!({ "before": user, "rules": { "password": "long" } })).unwrap();
    assert_eq!(
        Vec::from_iter(row(&commit)["events"].as_array().unwrap().iter().map(|event| event[2].clone())),
        [
            r#"{"Created":{"name":"ada"}}"#,
            r#"{"Merged":{"others":[{"name":"ada"}],"name":"ada"}}"#,
            r#"{"Hinted":{"name":"a","password":"hint"}}"#,
            r#"{"before":{"name":"ada"},"rules":{"password":"long"}}"#,
        ]
    );
}

#[test]
fn omit_leaves_another_type_with_the_same_keys_whole() {
    #[derive(Serialize)]
    struct Contact {
        name: &'static str,
        email: &'static str,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "user")]
    struct User {
        name: &'static str,
        #[sink(omit)]
        email: &'static str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        contacts: Vec<Contact>,
    }

    #[derive(Serialize)]
    #[serde(tag = "t")]
    enum Party {
        User(User),
        Contact(Contact),
    }

    let contact = || Contact { name: "b", email: "kept" };
    let user = || User { name: "a", email: "hidden", contacts: vec![contact()] };
    let stored = r#""name":"a","contacts":[{"name":"b","email":"kept"}]"#;
    assert_eq!(state_of(&user()), format!("{{{stored}}}"));
    let payload = (Party::Contact(contact()), Party::User(user()), Box::new(user()));
    let commit = Commit::new("a", 1, time(), &user()).unwrap().event("E", 1, &payload).unwrap();
    assert_eq!(
        row(&commit)["events"][0][2],
        format!(r#"[{{"t":"Contact","name":"b","email":"kept"}},{{"t":"User",{stored}}},{{{stored}}}]"#)
    );
}

#[test]
fn omit_reaches_a_copy_that_was_turned_into_json_and_spares_a_type_of_the_same_name() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "user")]
    struct User {
        name: &'static str,
        #[sink(omit)]
        email: &'static str,
        #[sink(skip)]
        #[serde(skip_serializing_if = "Option::is_none")]
        referrer: Option<crm::User>,
    }

    mod crm {
        #[derive(serde::Serialize)]
        pub struct User {
            pub name: &'static str,
            pub email: &'static str,
        }
    }

    let referred = User { name: "a", email: "hidden", referrer: Some(crm::User { name: "b", email: "kept" }) };
    assert_eq!(state_of(&referred), r#"{"name":"a","referrer":{"name":"b","email":"kept"}}"#);
    let user = User { referrer: None, ..referred };
    let (raw, none) = (serde_json::value::to_raw_value(&[&user]).unwrap(), BTreeMap::<u8, User>::new());
    let payload = (Some(json!(user)), raw, none);
    let commit = Commit::new("a", 1, time(), &user).unwrap().event("E", 1, &payload).unwrap();
    assert_eq!(row(&commit)["events"][0][2], r#"[{"name":"a"},[{"name":"a"}],{}]"#);
}

#[test]
fn omit_reaches_a_copy_whose_type_serde_hides() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "login")]
    enum Login {
        Active {
            name: &'static str,
            #[sink(omit)]
            token: &'static str,
        },
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "user")]
    #[serde(rename = "User")]
    struct State {
        name: &'static str,
        #[sink(omit)]
        token: &'static str,
    }

    #[derive(Serialize)]
    #[serde(tag = "t")]
    enum User<T> {
        Imported(T),
    }

    #[derive(Serialize)]
    struct Flat {
        #[serde(flatten)]
        login: Login,
    }

    let (login, state) = (|| Login::Active { name: "a", token: "hidden" }, State { name: "a", token: "hidden" });
    let payload = (User::Imported(login()), Flat { login: login() });
    let commit = Commit::new("a", 1, time(), &login()).unwrap().event("E", 1, &payload).unwrap();
    assert_eq!(row(&commit)["events"][0][2], r#"[{"t":"Imported","Active":{"name":"a"}},{"Active":{"name":"a"}}]"#);
    let commit = Commit::new("a", 1, time(), &state).unwrap().event("E", 1, &User::Imported(&state)).unwrap();
    assert_eq!(row(&commit)["events"][0][2], r#"{"t":"Imported","name":"a"}"#);
}

#[test]
fn omit_reaches_a_copy_in_an_event_that_comes_after_other_objects() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "user", events = Outer)]
    struct User {
        name: &'static str,
        #[sink(omit)]
        token: &'static str,
    }

    #[derive(Serialize, SinkEvent)]
    #[serde(tag = "type", content = "data")]
    enum Outer {
        Created {
            #[sink(skip)]
            user: User,
        },
        #[sink(nested)]
        Inner(Inner),
    }

    #[derive(Serialize, SinkEvent)]
    enum Inner {
        Moved {
            #[sink(skip)]
            user: User,
        },
    }

    #[derive(Serialize)]
    struct Envelope {
        meta: [[u8; 0]; 3],
        #[serde(flatten)]
        event: Outer,
    }

    let user = || User { name: "a", token: "hidden" };
    for (name, event) in
        [("Created", Outer::Created { user: user() }), ("Moved", Outer::Inner(Inner::Moved { user: user() }))]
    {
        let envelope = Envelope { meta: [[]; 3], event };
        let commit = Commit::new("a", 1, time(), &user()).unwrap().event(name, 1, &envelope).unwrap();
        assert_mentions(row(&commit)["events"][0][2].as_str().unwrap(), &[r#"{"user":{"name":"a"}}"#]);
    }
}

#[test]
fn omit_refuses_a_serialize_that_spells_the_key_otherwise() {
    #[derive(ClickHouseSink)]
    #[sink(context = "test", aggregate = "user")]
    struct User {
        #[sink(omit)]
        password: Value,
    }

    impl Serialize for User {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            self.password.serialize(serializer)
        }
    }

    assert_eq!(state_of(&User { password: json!({ "password": "hunter2", "extra": 1 }) }), r#"{"extra":1}"#);
    assert_eq!(state_of(&User { password: json!({}) }), "{}");
    for leak in [json!({ "pw": "hunter2" }), json!(["hunter2"]), json!({ "user": { "password": "hunter2" } })] {
        let error = Commit::new("a", 1, time(), &User { password: leak }).unwrap_err().to_string();
        assert!(error.contains("`omit` did not find") && !error.contains("hunter2"), "{error}");
    }
}

#[derive(Clone, Serialize, SinkField)]
struct Card {
    #[serde(serialize_with = "clickhouse_sink::secret")]
    number: Vec<&'static str>,
    brand: &'static str,
    #[serde(serialize_with = "clickhouse_sink::secret")]
    pin: u16,
}

fn card() -> Card {
    Card { number: vec!["4111"], brand: "visa", pin: 1234 }
}

#[test]
fn a_secret_is_left_out_wherever_it_stands() {
    #[derive(Serialize)]
    struct Pin(#[serde(serialize_with = "clickhouse_sink::secret")] u16);

    #[derive(Serialize)]
    enum External {
        Pin(Pin),
    }

    #[derive(Serialize)]
    #[serde(tag = "t")]
    enum Internal {
        Card(Card),
    }

    #[derive(Serialize)]
    struct Outer {
        #[serde(flatten)]
        flat: Internal,
        pin2: Option<Pin>,
        #[serde(serialize_with = "through_value")]
        value: Card,
    }

    fn through_value<S: Serializer>(card: &Card, serializer: S) -> Result<S::Ok, S::Error> {
        json!(card).serialize(serializer)
    }

    assert_eq!(payload_of(&[card()]), r#"[{"brand":"visa"}]"#);
    assert_eq!(payload_of(&(Pin(1), External::Pin(Pin(1)), None::<u8>)), r#"[null,{"Pin":null},null]"#);
    assert_eq!(payload_of(&BTreeMap::from([(1, Pin(1)), (2, Pin(2))])), "{}");
    assert_eq!(
        payload_of(&Outer { flat: Internal::Card(card()), pin2: Some(Pin(1)), value: card() }),
        r#"{"t":"Card","brand":"visa","value":{"brand":"visa","number":null,"pin":null}}"#
    );
    assert_eq!(json!(card()), json!({ "number": ["4111"], "brand": "visa", "pin": 1234 }));
}

#[test]
fn other_serializers_see_the_secret_after_a_panic() {
    struct Panics;

    impl Serialize for Panics {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            panic!("as intended")
        }
    }

    std::panic::catch_unwind(|| payload_of(&Panics)).unwrap_err();
    assert_eq!(json!(card())["pin"], 1234);
}

#[tokio::test]
async fn a_secret_has_no_column() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "payment")]
    struct Payment {
        #[sink(expand)]
        card: Card,
    }

    assert_eq!(columns::<Payment>(), ["card_brand String"]);
    assert_eq!(read_back(&[Payment { card: card() }]).await, ["visa"]);
}
