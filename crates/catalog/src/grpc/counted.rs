//! Limits the fields of a message. An empty one takes two bytes on the wire, and up to 72 once decoded.

use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, skip_field};
use prost::{DecodeError, Message};
use tonic::Status;

const MAX_FIELDS: usize = 20_000;

/// A message that is decoded only up to [`MAX_FIELDS`]. The registry API has lists only at the top of its messages.
#[derive(Default)]
pub(super) struct Counted<M> {
    message: M,
    fields: usize,
}

impl<M> Counted<M> {
    pub fn whole(self) -> Result<M, Status> {
        if self.fields > MAX_FIELDS {
            return Err(Status::out_of_range(format!("it has over {MAX_FIELDS} fields")));
        }
        Ok(self.message)
    }
}

impl<M: Message> Message for Counted<M> {
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        self.fields += 1;
        if self.fields > MAX_FIELDS {
            return skip_field(wire_type, tag, buffer, context);
        }
        self.message.merge_field(tag, wire_type, buffer, context)
    }

    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.message.encode_raw(buffer);
    }

    fn encoded_len(&self) -> usize {
        self.message.encoded_len()
    }

    fn clear(&mut self) {
        self.message.clear();
        self.fields = 0;
    }
}
