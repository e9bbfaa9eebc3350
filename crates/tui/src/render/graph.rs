//! A graph's tasks: a few rows while they run, and a line as each ends.

use ratatui::text::{Line, Span};
use rutter_core::text::one_line;
use rutter_core::{Graph, GraphUse, Millis, Task, TaskId, TaskState, Usage};
use rutter_protocol::view::count;

use super::{Lines, clip, elapsed, theme};

const ROWS: usize = 4;
const NAME_CHARS: usize = 24;

pub fn graph_use(graph: GraphUse) -> &'static str {
    if graph == GraphUse::Visible { "Graph is on." } else { "Graph is off." }
}

/// Those that need a person, then those that run, then those that will.
pub fn by_urgency(graph: &Graph) -> Vec<&Task> {
    let mut tasks: Vec<_> = graph.tasks.iter().collect();
    tasks.sort_by_key(|task| (!task.needs_person, task.state != TaskState::Running, task.is_settled()));
    tasks
}

/// Its state, and its time and tokens once it has started.
pub fn task_figures(task: &Task, now: Millis) -> String {
    let state = match task.state {
        _ if task.needs_person => "needs you",
        TaskState::Running if task.stopping => "stopping",
        state => state.as_str(),
    };
    let end = if task.is_settled() { task.ended_at } else { now };
    figures(state, task.started_at, end, task.usage)
}

fn figures(state: &str, start: Millis, end: Millis, usage: Usage) -> String {
    let tokens = usage.input_tokens.saturating_add(usage.output_tokens);
    let time = (start > 0).then(|| elapsed(end.saturating_sub(start) / 1000));
    let tokens = (tokens > 0).then(|| format!("{} tokens", count(tokens)));
    [state.to_owned()].into_iter().chain(time).chain(tokens).collect::<Vec<_>>().join(" · ")
}

fn mark(state: TaskState) -> Span<'static> {
    match state {
        TaskState::Running => Span::styled("● ", theme::ACCENT),
        TaskState::Completed => Span::styled("✓ ", theme::GOOD),
        TaskState::Failed => Span::styled("✗ ", theme::BAD),
        TaskState::Stopped => Span::styled("! ", theme::WARN),
        TaskState::Pending | TaskState::Blocked => Span::styled("○ ", theme::DIM),
    }
}

/// No rows once every task has ended.
pub fn graph(graph: &Graph, now: Millis, width: u16) -> Lines {
    let open: Vec<_> = by_urgency(graph).into_iter().filter(|task| !task.is_settled()).take(ROWS).collect();
    let name = |task: &Task| one_line(&task.spec.id.to_string(), NAME_CHARS);
    let Some(widest) = open.iter().map(|task| name(task).chars().count()).max() else { return Lines::new() };
    let rows = open.iter().map(|task| {
        let style = if task.needs_person { theme::BOLD } else { theme::DIM };
        let figures = Span::styled(task_figures(task, now), style);
        Line::from(vec!["  ".into(), mark(task.state), format!("{:widest$}  ", name(task)).into(), figures])
    });
    let counts = TaskState::ALL.iter().filter_map(|state| {
        let number = graph.tasks.iter().filter(|task| task.state == *state).count();
        (number > 0).then(|| format!("{number} {state} · "))
    });
    let counts = Line::styled(format!("  {}/graph opens one", counts.collect::<String>()), theme::DIM);
    rows.chain([counts]).map(|line| clip(line, width)).collect()
}

/// `time` runs from its start, which is 0 if that is not known. A failure gives its cause.
pub fn task_end(
    id: &TaskId,
    state: TaskState,
    result: &str,
    time: std::ops::Range<Millis>,
    usage: Usage,
) -> Line<'static> {
    let figures = figures(state.as_str(), time.start, time.end, usage);
    let mut line = Line::from(vec![mark(state), Span::styled("Task", theme::BOLD), format!(" {id}").into()]);
    line.push_span(Span::styled(format!(" · {figures}"), theme::DIM));
    if state == TaskState::Failed {
        line.push_span(Span::styled(format!(" · {}", one_line(result, 200)), theme::BAD));
    }
    line
}
