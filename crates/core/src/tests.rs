use super::*;

fn settings() -> Settings {
    Settings {
        workspace: "/w".into(),
        workspace_id: "1".into(),
        mode: Mode::Workspace,
        model: "p/m".into(),
        effort: None,
        limits: Limits::default(),
        ask: true,
        keep_jobs: false,
        graph: GraphUse::Deferred,
        substrate: Default::default(),
        context_window: 100_000,
        price: None,
        date: "2030-01-01".into(),
    }
}

fn message(text: &str, queued: bool) -> Fact {
    Fact::UserMessage(Message { text: text.into(), queued, ..Message::default() })
}

fn result(n: u64, output: Output) -> Fact {
    Fact::response(&CallId::nth(n), output)
}

fn dispatch(n: u64, recovery: Recovery) -> Fact {
    Fact::ToolDispatch { call: CallId::nth(n), recovery, snapshot: None }
}

impl Session {
    fn try_log(&mut self, fact: Fact) -> Result<(), Violation> {
        let event = Event { seq: self.seq + 1, at: self.at + 10, input: None, fact };
        let stored = serde_json::to_string(&event).unwrap();
        assert_eq!(serde_json::from_str::<Event>(&stored).unwrap(), event);
        self.apply(&event)
    }

    fn log(&mut self, facts: impl IntoIterator<Item = Fact>) {
        facts.into_iter().for_each(|fact| self.try_log(fact).unwrap());
    }

    fn begun() -> Self {
        let origin = Origin { provider: "p".into(), protocol: Protocol::Anthropic, model: "m".into() };
        let prefix =
            Prefix { origin, system: "s".into(), tools: vec![], settings: Default::default(), encoder: 1 };
        let mut session = Self::default();
        session.log([Fact::SessionCreated { parent: None }, message("go", false)]);
        session.log(session.start(settings()).unwrap());
        session.log([Fact::Prefix(prefix)]);
        session
    }

    /// Takes a step in which the model makes one call for each of `arguments`.
    fn step(&mut self, arguments: &[&str]) {
        let Some(Next::Ask(facts)) = self.next(None, 0) else { panic!("{:?}", self.next(None, 0)) };
        self.log(facts);
        let blocks =
            arguments.iter().map(|_| Block::Call { id: "x".into(), opaque: Default::default() }).collect();
        self.log([Fact::ModelResponse { blocks, stop: Stop::Finished, usage: Usage::default() }]);
        for arguments in arguments {
            let (call, arguments) = (CallId::nth(self.calls + 1), arguments.to_string());
            self.log([Fact::FunctionCall { call, name: "T".into(), parent: None, arguments }]);
        }
    }

    fn outline(&self) -> Vec<String> {
        let line = |item: &Item| match item {
            Item::User { text, .. } => text.clone(),
            Item::Step(step) => step.exchanges.iter().map(|each| each.output.text.as_str()).collect(),
        };
        self.context.items().iter().map(line).collect()
    }
}

#[test]
fn steering_waits_for_the_batch_and_results_keep_the_models_order() {
    let mut session = Session::begun();
    session.step(&["a", "b"]);
    session.log([dispatch(1, Recovery::Unknown), dispatch(2, Recovery::Unknown), result(2, Output::ok("2"))]);
    session.log([message("steer", false), message("later", true), result(1, Output::ok("1"))]);
    session.step(&[]);
    assert_eq!(session.outline(), ["go", "12", "steer", ""]);

    assert_eq!(session.next(None, 0), Some(Next::Leave(vec![Fact::ended(Outcome::Completed)])));
    session.log([Fact::ended(Outcome::Completed)]);
    session.log(session.start(settings()).unwrap());
    session.step(&[]);
    assert_eq!(session.outline()[4], "later");
}

#[test]
fn steering_that_meets_the_answer_gets_a_step() {
    let mut session = Session::begun();
    session.step(&[]);
    session.log([message("also", false)]);
    assert_eq!(session.next(None, 0), Some(Next::Ask(vec![Fact::ModelRequest])));
}

#[test]
fn a_cancelled_turn_holds_its_queue_until_the_person_speaks() {
    let mut session = Session::begun();
    session.log([message("later", true), Fact::CancelRequested, Fact::ended(Outcome::Cancelled)]);
    assert_eq!((session.backlog(), session.status()), (None, Status::Idle));
    session.log([message("again", false)]);
    session.log(session.start(settings()).unwrap());
    session.step(&[]);
    assert_eq!(session.outline(), ["go", "later", "again", ""]);
}

#[test]
fn impossible_histories_are_named() {
    let cases = [
        (vec![result(1, Output::ok("x"))], "has a result for a call that was not dispatched"),
        (vec![dispatch(1, Recovery::Unknown), dispatch(1, Recovery::Unknown)], "dispatches a call again"),
        (vec![dispatch(7, Recovery::Unknown)], "names no open call"),
        (vec![Fact::ModelRequest], "comes between a call and its result"),
        (vec![Fact::ended(Outcome::Completed)], "ends a turn with unanswered calls"),
        (vec![Fact::TurnStarted(settings())], "starts a turn within another"),
    ];
    for (facts, problem) in cases {
        let mut session = Session::begun();
        session.step(&["a"]);
        let found = facts.into_iter().find_map(|fact| session.try_log(fact).err());
        assert_eq!(found.map(|violation| violation.problem), Some(problem));
    }
}

#[test]
fn alternating_failures_are_warned_of_and_then_end_the_turn() {
    let mut session = Session::begun();
    while matches!(session.next(None, 0), Some(Next::Ask(_))) {
        session.step(&[["a", "b"][session.calls as usize % 2]]);
        session.log([result(session.calls, Output::error("no"))]);
    }
    assert_eq!(session.calls, 15);
    assert_eq!(session.outline().iter().filter(|line| line.contains("failed 3 times")).count(), 2);
}

#[test]
fn old_images_make_room_and_take_later_reasoning_with_them() {
    let mut session = Session::begun();
    let image = Image { blob: Digest::START, media_type: "image/png".into(), bytes: 10 };
    for n in 1..=21 {
        session.step(&["a"]);
        let output = Output { images: vec![image.clone()], ..Output::ok("picture") };
        session.log([dispatch(n, Recovery::Repeatable), result(n, output)]);
    }
    session.step(&[]);
    let items = session.context.items();
    assert_eq!(items.iter().flat_map(Item::images).count(), 10);
    assert!(session.outline()[11].contains("no longer shown") && session.outline()[12] == "picture");
    let disowned = |n: usize| matches!(&items[n], Item::Step(step) if step.disowned);
    assert_eq!((disowned(1), disowned(2), disowned(22)), (false, true, false));
}

#[test]
fn every_row_of_the_recovery_table() {
    let (old, new) = (Digest::of(b"old"), Digest::of(b"new"));
    let probe = Progress::Dispatched(Recovery::Probe(Probe {
        path: "/f".into(),
        before: Some(old),
        after: new,
        known: true,
    }));
    let cases = [
        (Progress::Proposed, Evidence::None, "Error: not run"),
        (Progress::Dispatched(Recovery::Repeatable), Evidence::None, "Error: interrupted"),
        (probe.clone(), Evidence::File(Some(new)), "The change to /f was applied"),
        (probe.clone(), Evidence::File(Some(old)), "Error: not applied"),
        (probe.clone(), Evidence::File(None), "parked: /f holds neither"),
        (probe, Evidence::Unreadable("denied".into()), "parked: /f cannot be read"),
        (
            Progress::Dispatched(Recovery::Unknown),
            Evidence::Output("hi".into()),
            "parked: Its output so far:\nhi",
        ),
        (Progress::Answered(Output::ok("x")), Evidence::None, "nothing"),
        (Progress::Asking, Evidence::None, "nothing"),
    ];
    for (progress, evidence, expected) in cases {
        let call = OpenCall { progress, ..OpenCall::new(CallId::nth(1), None, "T".into(), String::new()) };
        let verdict = match call.verdict(evidence) {
            Some(Fact::FunctionResponse { output, seen, .. }) => {
                assert_eq!(seen.map(|seen| seen.content), expected.ends_with("was applied").then_some(new));
                output.text
            }
            Some(Fact::CallParked { evidence, .. }) => format!("parked: {evidence}"),
            _ => "nothing".to_owned(),
        };
        assert!(verdict.starts_with(expected), "{verdict}");
    }
}

#[test]
fn a_resume_tells_what_changed_and_does_not_count_the_pause() {
    let mut session = Session::begun();
    session.at += 1_000_000;
    session.log([Fact::RunInterrupted { cause: Interruption::Crash }]);
    let head = Head { seq: session.seq, digest: Digest::START };
    session.log(session.resume(Settings { mode: Mode::ReadOnly, ..settings() }, head).unwrap());
    assert_eq!(session.resume(settings(), head), Err(Refusal::Busy));
    assert_eq!(session.turn.as_ref().unwrap().spent_ms, 20);
    session.step(&[]);
    assert_eq!(session.outline(), ["go", "<rutter>The mode is now read-only.</rutter>", ""]);
}

#[test]
fn an_approval_holds_back_later_calls_and_a_once_grant_reaches_no_other() {
    let mut session = Session::begun();
    session.step(&["a", "b"]);
    let wanted = vec![Permission::Write("/x".into())];
    let approval =
        Approval { call: Some(CallId::nth(1)), permissions: wanted.clone(), detail: String::new() };
    session.log([Fact::ApprovalRequested(approval)]);
    let id = session.seq;
    let waiting = vec![Fact::RunInterrupted { cause: Interruption::Waiting }];
    assert_eq!(session.next(None, 0), Some(Next::Leave(waiting.clone())));
    session.log(waiting);
    assert_eq!((session.status(), session.check_idle()), (Status::Waiting, Err(Refusal::Waiting)));

    let answer = |grant| Input::Approve { approval: id, grant, note: None };
    let mut denied = session.clone();
    denied.log(denied.admit(&answer(Grant::Deny)).unwrap());
    assert!(
        matches!(&denied.open_calls()[0].progress, Progress::Answered(output) if output.text.contains("write /x"))
    );

    session.log(session.admit(&answer(Grant::Once)).unwrap());
    assert_eq!(session.admit(&answer(Grant::Always)), Err(Refusal::NotAsked));
    let granted: Vec<_> = session.open_calls().iter().map(|open| open.granted.clone()).collect();
    assert_eq!((granted, session.grants.len()), (vec![wanted, vec![]], 0));
}

#[test]
fn a_host_is_asked_about_once_a_turn() {
    for (grant, allowed) in [(Grant::Once, true), (Grant::Deny, false)] {
        let (mut session, host) = (Session::begun(), Permission::Host("a.example:443".into()));
        let Passage::Unasked(request) = session.passage(&host) else { panic!() };
        session.log([Fact::ApprovalRequested(request)]);
        assert_eq!(session.passage(&host), Passage::Asked);
        session.log([Fact::ApprovalAnswered { approval: session.seq, grant }]);
        assert_eq!(session.passage(&host), Passage::Decided(allowed));
        session.log([Fact::ended(Outcome::Completed)]);
        assert_eq!(session.passage(&host), Passage::Decided(false));
    }
}

/// A session with a window of 8,192 tokens, taken step by step to where it must compact.
fn nearly_full() -> (Session, Vec<Fact>) {
    let mut session = Session::begun();
    session.settings.as_mut().unwrap().context_window = 8192;
    session.log(session.brief(&[("instructions".into(), "Use tabs.".into())], false));
    loop {
        if let Some(Next::Ask(facts)) = session.next(None, 0)
            && matches!(facts[..], [Fact::SummaryRequest(_)])
        {
            return (session, facts);
        }
        session.step(&["a"]);
        let (n, path) = (session.calls, "/w/changed.rs".to_owned());
        let probe = Probe { path, before: None, after: Digest::START, known: false };
        session.log([
            dispatch(n, Recovery::Probe(probe)),
            result(n, Output::ok(format!("result {n}. {}", "word ".repeat(800)))),
        ]);
    }
}

#[test]
fn a_checkpoint_carries_what_a_summary_may_forget() {
    let (mut session, request) = nearly_full();
    session.log(request);
    let (prefix, Item::User { text, .. }) = session.summary_request().unwrap() else { panic!() };
    assert!(prefix.tools.is_empty() && text.contains("result 1.") && estimate_tokens(&text) < 5000);

    session.log(session.judge_summary("Little.", Stop::Finished, Usage::default()));
    let [prompt, checkpoint, latest] = &session.outline()[..] else { panic!("{:?}", session.outline()) };
    assert_eq!((prompt.as_str(), latest.len()), ("go", "result 7. ".len() + 4000));
    assert!(
        ["Little.", "Use tabs.", "/w/changed.rs"].iter().all(|kept| checkpoint.contains(kept)),
        "{checkpoint}"
    );
    assert_eq!(session.next(None, 0), Some(Next::Ask(vec![Fact::ModelRequest])));
}

#[test]
fn three_useless_summaries_end_the_asking_and_not_the_session() {
    let (mut session, _) = nearly_full();
    let mut budgets = Vec::new();
    for summary in [String::new(), "long ".repeat(5000), " ".into()] {
        let Some(Next::Ask(facts)) = session.next(None, 0) else { panic!() };
        let [Fact::SummaryRequest(digestion)] = &facts[..] else { panic!() };
        budgets.push(digestion.tokens);
        session.log(facts);
        session.log(session.judge_summary(&summary, Stop::Finished, Usage::default()));
    }
    assert_eq!(budgets, [4914, 2457, 1228]);
    let Some(Next::Settle(facts)) = session.next(None, 0) else { panic!() };
    session.log(facts);
    assert!(session.size() < 2000 && session.outline()[1].contains("No summary could be made"));
}

#[test]
fn a_step_that_overflows_by_itself_is_shortened_and_a_prompt_is_not() {
    let mut session = Session::begun();
    session.log([Fact::ModelRequest]);
    assert_eq!(session.after_overflow(), None);
    session.step(&["a"]);
    session.log([
        dispatch(1, Recovery::Repeatable),
        result(1, Output::ok("x".repeat(40_000))),
        Fact::ModelRequest,
    ]);
    session.log(session.after_overflow().unwrap());
    assert_eq!(session.outline().iter().map(String::len).collect::<Vec<_>>(), [2, 9999]);
}

#[test]
fn a_found_tool_is_callable_from_the_next_step_to_the_turns_end() {
    let mut session = Session::begun();
    session.step(&["a", "b"]);
    let spec = ToolSpec { name: "X".into(), description: String::new(), parameters: Default::default() };
    session.log([
        dispatch(1, Recovery::Repeatable),
        result(1, Output { found: vec![spec.clone()], ..Output::ok("X") }),
    ]);
    assert_eq!(session.found_tools(), []);
    session.log([result(2, Output::error("too early"))]);
    assert_eq!(session.found_tools(), [spec]);
    session.log([Fact::ended(Outcome::Completed)]);
    assert_eq!(session.found_tools(), []);
}

#[test]
fn any_step_can_be_made_to_fit() {
    for (calls, bytes) in [(1, 50_000), (40, 1000), (400, 90), (512, 10)] {
        let mut session = Session::begun();
        session.log([Fact::notice("a rule")]);
        session.step(&vec!["{}"; calls]);
        session.log((1..=calls as u64).map(|n| result(n, Output::error("x".repeat(bytes)))));
        for round in 0.. {
            assert!(round < 20, "{calls} calls never fit");
            let Some(Next::Ask(facts) | Next::Settle(facts)) = session.next(None, 0) else { panic!() };
            session.log(facts);
            match session.summary_request() {
                Some(_) => session.log(session.after_refusal("filtered").unwrap()),
                None if session.turn.as_ref().unwrap().phase != Phase::Asking => {}
                None if session.size() > 4000 => {
                    let retry = Fact::ModelRetry { error: String::new(), wait_ms: 0 };
                    session.log([retry].into_iter().chain(session.after_overflow().unwrap()));
                }
                None => break,
            }
        }
        assert_eq!(session.outline()[0], "go");
    }
    let mut session = Session::begun();
    session.log([Fact::notice("a rule"), Fact::ModelRequest, Fact::ContextRepaired(Repair::Unanswered)]);
    assert_eq!(session.outline(), ["<rutter>a rule</rutter>"]);
}

fn restore(session: &mut Session, direction: Direction) {
    session.log([
        session.begin_restore(Restore { direction, plan: Digest::START }).unwrap(),
        Fact::RestoreFinished,
    ]);
}

#[test]
fn undo_and_redo_reach_across_a_compaction() {
    let mut session = Session::begun();
    session.step(&[]);
    session.log([Fact::ended(Outcome::Completed), message("second", false)]);
    session.log(session.start(settings()).unwrap());
    session.step(&[]);
    session.log([
        Fact::Compacted(Checkpoint { keep: vec![], text: "summary".into(), from: 3 }),
        Fact::ended(Outcome::Completed),
    ]);

    restore(&mut session, Direction::Undo);
    assert_eq!(session.outline(), ["go", ""]);
    restore(&mut session, Direction::Undo);
    assert_eq!(session.turn_to(Direction::Undo).err(), Some(Refusal::NothingTo(Direction::Undo)));
    restore(&mut session, Direction::Redo);
    restore(&mut session, Direction::Redo);
    assert_eq!(session.outline(), ["summary", ""]);
    restore(&mut session, Direction::Undo);
    assert_eq!(session.outline(), ["go", ""]);
}

#[test]
fn a_plan_is_ordered_or_refused_whole_and_a_failure_blocks_until_a_retry() {
    let plan = |tasks: &[(&str, &[&str])]| {
        let spec = |(id, after): &(&str, &[&str])| TaskSpec {
            id: id.parse().unwrap(),
            prompt: "p".into(),
            after: after.iter().map(|id| id.parse().unwrap()).collect(),
            writes: false,
            model: None,
            fork_at: None,
        };
        Order::Submit(tasks.iter().map(spec).collect())
    };
    let (mut session, id) = (Session::begun(), "s".parse().unwrap());
    assert!(session.judge_order(plan(&[("a", &["b"]), ("b", &["a"])])).unwrap_err().contains("cycle"));
    assert!(session.judge_order(plan(&[("a", &[]), ("b", &["ghost"])])).unwrap_err().contains("ghost"));
    session.log(session.judge_order(plan(&[("c", &["b"]), ("b", &["a"]), ("a", &[])])).unwrap());
    session.log(session.next_claim(&id, u64::MAX));
    assert_eq!(session.next_claim(&id, u64::MAX), None);

    let states =
        |session: &Session| session.graph.tasks.iter().map(|task| task.state.as_str()).collect::<Vec<_>>();
    let change = TaskChange::Ended {
        state: TaskState::Failed,
        result: "no".into(),
        tree: None,
        usage: Usage::default(),
    };
    session.log([Fact::TaskChanged { task: "a".parse().unwrap(), change }]);
    assert_eq!(states(&session), ["failed", "blocked", "blocked"]);
    session.log(session.judge_order(Order::Retry("a".parse().unwrap())).unwrap());
    assert_eq!(states(&session), ["pending"; 3]);
}
