//! Telling etcd's messages from HTTP/2's own frames, by the lengths in the headers of TLS records.

/// The most bytes that a client's pings and window updates take in one record, with its header.
const CLIENT_CONTROL: usize = 65;
/// As that, for a member. Its reply to a plain `put` may take as few as 62.
const MEMBER_CONTROL: usize = 61;
const HEADER: usize = 5;
/// The types of record, from `change_cipher_spec` to `application_data`.
const CONTENT_TYPES: std::ops::RangeInclusive<u8> = 20..=23;

/// Follows the records in one direction of a connection. One read may hold several, or a part of one.
#[derive(Default)]
pub struct Records {
    largest_control: usize,
    header: Vec<u8>,
    /// The length of the record that is passing, and how much of it is yet to come.
    body: (usize, usize),
    is_plain: bool,
}

impl Records {
    pub fn of_client() -> Self {
        Self { largest_control: CLIENT_CONTROL, ..Self::default() }
    }

    pub fn of_member() -> Self {
        Self { largest_control: MEMBER_CONTROL, ..Self::default() }
    }

    /// Whether the next bytes hold any part of a message. Without TLS, their own number has to do.
    pub fn have_message(&mut self, bytes: &[u8]) -> bool {
        let (mut rest, mut longest) = (bytes, 0);
        while let (Some((&next, after)), false) = (rest.split_first(), self.is_plain) {
            let (length, left) = self.body;
            if left > 0 {
                let taken = left.min(rest.len());
                (self.body.1, rest, longest) = (left - taken, &rest[taken..], longest.max(HEADER + length));
                continue;
            }
            self.is_plain = self.header.is_empty() && !CONTENT_TYPES.contains(&next);
            self.header.push(next);
            rest = after;
            if let [_, _, _, high, low] = self.header[..] {
                let length = u16::from_be_bytes([high, low]).into();
                self.body = (length, length);
                self.header.clear();
            }
        }
        (if self.is_plain { bytes.len() } else { longest }) > self.largest_control
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(length: u8) -> Vec<u8> {
        [vec![23, 3, 3, 0, length], vec![0; length.into()]].concat()
    }

    #[test]
    fn control_frames_that_arrive_together_are_no_message_and_a_message_in_pieces_is_one() {
        let mut records = Records::of_client();
        assert!(!records.have_message(&[record(34), record(30), record(60)].concat()));
        let pieces: Vec<_> = record(61).chunks(4).map(|piece| records.have_message(piece)).collect();
        assert!(!pieces[0] && pieces[1..].iter().all(|is_message| *is_message));
        assert!(!records.have_message(&record(34)));
    }

    #[test]
    fn the_shortest_reply_to_a_put_is_a_message_and_three_window_updates_are_none() {
        let mut records = Records::of_member();
        assert!(records.have_message(&record(57)) && !records.have_message(&record(56)));
    }

    #[test]
    fn plain_text_goes_by_the_size_of_each_read() {
        let mut records = Records::of_client();
        assert!(!records.have_message(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"));
        assert!(records.have_message(&[record(34), record(30)].concat()));
    }
}
