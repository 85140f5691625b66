//! `pdf-extract` misreads the `first last width` form in a CID font's `W` array. With wrong glyph widths it inserts
//! spaces into words and numbers, so that form is rewritten to the equivalent `first [width ...]`.

use pdf_extract::{Document, Object};

/// A CID has 16 bits.
const MAX_CID_COUNT: i64 = 1 << 16;

pub fn normalize_widths(file: &mut Document) {
    let mut updates = Vec::new();
    for (id, object) in &file.objects {
        if let Object::Dictionary(font) = object
            && font.has(b"CIDSystemInfo")
            && let Ok(Object::Array(widths)) = font.get_deref(b"W", file)
        {
            updates.push((*id, expand_ranges(widths)));
        }
    }
    for (id, widths) in updates {
        if let Some(Object::Dictionary(font)) = file.objects.get_mut(&id) {
            font.set("W", Object::Array(widths));
        }
    }
}

fn expand_ranges(mut entries: &[Object]) -> Vec<Object> {
    let mut expanded = Vec::new();
    while let [first, second, tail @ ..] = entries {
        if let (Object::Integer(first_cid), Object::Integer(last_cid), [width, rest @ ..]) = (first, second, tail) {
            let cid_count = last_cid.saturating_sub(*first_cid).clamp(-1, MAX_CID_COUNT - 1) + 1;
            expanded.extend([first.clone(), Object::Array(vec![width.clone(); cid_count as usize])]);
            entries = rest;
        } else {
            expanded.extend([first.clone(), second.clone()]);
            entries = tail;
        }
    }
    expanded
}
