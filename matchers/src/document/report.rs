//! Problems, and their wording for a terminal. Nothing from a file reaches the output with its controls or credentials.

use std::{fmt, ops::Range};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::{conceal, source::Place};
use crate::text::is_invisible;

/// More errors than this scroll the first one away, and mostly repeat it.
const MAX_SHOWN: usize = 20;
/// Reading may stop after this many, so that a huge wrong file is refused quickly.
const MAX_SOUGHT: usize = 1000;
/// How many characters a snippet shows on each side of the problem's start. JSON often comes as one long line.
const CONTEXT: usize = 70;
/// In characters. A message may quote its file.
const MAX_MESSAGE: usize = 400;

/// Something wrong at one place, with the likely fix.
#[derive(Debug, Clone)]
pub struct Problem {
    place: Place,
    message: String,
    help: Option<String>,
}

impl Problem {
    pub(super) fn new(place: Place, message: String) -> Self {
        Self { place, message, help: None }
    }

    /// A problem with a file as a whole.
    pub fn in_file(name: &str, message: impl Into<String>) -> Self {
        Place::whole(name, String::new()).problem(message)
    }

    /// Sets the likely fix.
    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn offset(&self) -> usize {
        self.place.span.as_ref().map_or(0, |span| span.start)
    }

    fn repeats(&self, other: &Self) -> bool {
        std::rc::Rc::ptr_eq(&self.place.source, &other.place.source)
            && (&self.place.span, &self.message) == (&other.place.span, &other.message)
    }

    fn render(&self, level: Level<'static>) -> String {
        let name = visible(&self.place.source.name, &[]);
        let mut group = Group::with_title(level.primary_title(safe(&self.message)));
        let excerpt = self.place.span.as_ref().map(|span| Excerpt::new(&self.place, span));
        group = match &excerpt {
            // A flag has no lines.
            Some(_) if name.starts_with("--") => group.element(Origin::path(&name)),
            Some(excerpt) => group.element(Origin::path(&name).line(excerpt.line).char_column(excerpt.column)),
            None => group.element(Origin::path(&name)),
        };
        if let Some(Excerpt { text, line, span, .. }) = &excerpt {
            let mark = AnnotationKind::Primary.span(span.clone());
            group = group.element(Snippet::source(text).line_start(*line).fold(false).annotation(mark));
        }
        group = group.elements(self.help.iter().map(|help| Level::HELP.message(safe(help))));
        let text = Renderer::plain().term_width(4 * CONTEXT).render(&[group]);
        // The place is given apart from the snippet, which may be cut and so have other columns. That leaves the
        // snippet an empty heading.
        text.lines().filter(|line| line.trim() != ":::").collect::<Vec<_>>().join("\n")
    }
}

/// The part of one line around a place.
struct Excerpt {
    text: String,
    span: Range<usize>,
    line: usize,
    column: usize,
}

impl Excerpt {
    fn new(place: &Place, span: &Range<usize>) -> Self {
        let all = &place.source.text;
        let (before, after) = all.split_at(all.floor_char_boundary(span.start.min(all.trim_end_matches('\n').len())));
        let head = before.rsplit('\n').next().unwrap_or_default();
        let tail = after.split('\n').next().unwrap_or_default();

        // Credentials are sought in a wider window than is shown, so that a cut does not disguise one.
        let start = all.floor_char_boundary(before.len() - head.len().min(64 * CONTEXT));
        let window =
            all.get(start..all.floor_char_boundary(before.len() + tail.len().min(64 * CONTEXT))).unwrap_or_default();
        let mut hidden = [conceal::tokens(window), conceal::sensitive_values(window)].concat();
        let known = place.source.concealed.borrow();
        let nearby = known.iter().filter(|range| range.end > start && range.start < start + window.len());
        hidden.extend(nearby.map(|range| range.start.saturating_sub(start)..range.end - start));
        let shown: Vec<char> = visible(window, &hidden).chars().collect();

        let at = window.get(..before.len() - start).unwrap_or_default().chars().count();
        let width = tail.char_indices().take_while(|(offset, _)| *offset < span.len()).take(CONTEXT).count().max(1);
        let piece = |range: Range<usize>| shown.iter().take(range.end).skip(range.start).collect::<String>();
        let cut = |is_cut| if is_cut { "..." } else { "" };
        let left = format!("{}{}", cut(at > CONTEXT), piece(at.saturating_sub(CONTEXT)..at));
        let marked = piece(at..at + width);
        Self {
            span: left.len()..left.len() + marked.len(),
            text: format!("{left}{marked}{}{}", piece(at + width..at + CONTEXT), cut(shown.len() > at + CONTEXT)),
            line: before.matches('\n').count() + 1,
            column: head.chars().count() + 1,
        }
    }
}

fn safe(message: &str) -> String {
    let message = message.get(..message.floor_char_boundary(16 * MAX_MESSAGE)).unwrap_or_default();
    visible(message, &conceal::tokens(message)).chars().take(MAX_MESSAGE).collect()
}

/// One harmless character for each character of `text`, so that columns stay true.
fn visible(text: &str, hidden: &[Range<usize>]) -> String {
    let shown = text.char_indices().map(|(at, c)| match c {
        _ if hidden.iter().any(|range| range.contains(&at)) => '•',
        '\t' => '→',
        _ if is_invisible(c) => char::REPLACEMENT_CHARACTER,
        _ => c,
    });
    shown.collect()
}

/// The errors and warnings of one reading. `Display` words the errors.
#[derive(Debug, Default)]
pub struct Report {
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl Report {
    /// Records an error.
    pub fn error(&mut self, problem: Problem) {
        // The rules of one preset share their place, and often their fault.
        if !self.errors.last().is_some_and(|last| last.repeats(&problem)) {
            self.errors.push(problem);
        }
    }

    /// Records something that is legal but probably not meant.
    pub fn warn(&mut self, problem: Problem) {
        self.warnings.push(problem);
    }

    /// Passes a value on, or records why there is none, so that reading can go on to find more errors.
    pub fn keep<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.error(problem)).ok()
    }

    /// Whether there is any error.
    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.errors.len() >= MAX_SOUGHT
    }

    /// Each warning, worded. Every one starts with `warning: `.
    pub fn warnings(&self) -> Vec<String> {
        render(&self.warnings, &Level::WARNING, "warning")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render(&self.errors, &Level::ERROR, "error").join("\n\n"))
    }
}

fn render(problems: &[Problem], level: &Level<'static>, label: &str) -> Vec<String> {
    let more = problems.len().saturating_sub(MAX_SHOWN);
    let shown = problems.iter().take(MAX_SHOWN).map(|problem| problem.render(level.clone()));
    let about = if problems.len() >= MAX_SOUGHT { "at least " } else { "" };
    shown.chain((more > 0).then(|| format!("{label}: {about}{more} more are not shown"))).collect()
}
