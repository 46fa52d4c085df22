//! A unified diff of two texts that differ in one place.

const CONTEXT: usize = 3;

pub(crate) fn unified(name: &str, old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let same = |(a, b): &(&&str, &&str)| a == b;
    let head = old.iter().zip(&new).take_while(same).count();
    let tail = old.iter().skip(head).rev().zip(new.iter().skip(head).rev()).take_while(same).count();
    let (first, after) = (head.saturating_sub(CONTEXT), tail.min(CONTEXT));
    let range = |lines: &[&str]| format!("{},{}", first + 1, lines.len() - tail + after - first);
    let mut diff = format!("--- {name}\n+++ {name}\n@@ -{} +{} @@\n", range(&old), range(&new));
    let (old_end, new_end) = (old.len() - tail, new.len() - tail);
    let parts = [
        (" ", &old, first..head),
        ("-", &old, head..old_end),
        ("+", &new, head..new_end),
        (" ", &old, old_end..old_end + after),
    ];
    for (mark, lines, range) in parts {
        for line in lines.get(range).unwrap_or_default() {
            diff.extend([mark, line, if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" }]);
        }
    }
    diff
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_hunk_has_three_lines_of_context_and_marks_a_missing_newline() {
        let hunk = |old, new| super::unified("f", old, new).replace("--- f\n+++ f\n", "");
        assert_eq!(hunk("1\n2\n3\n4\n5\n", "1\n2\n3\n4\nx\n5\n"), "@@ -2,4 +2,5 @@\n 2\n 3\n 4\n+x\n 5\n");
        assert_eq!(hunk("1", "1\n1\n"), "@@ -1,1 +1,2 @@\n-1\n\\ No newline at end of file\n+1\n+1\n");
    }
}
