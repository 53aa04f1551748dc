//! Writes Arrow's columns as rows that stand alone. The manual's page on routes gives the encoding.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;
use awning_core::{Error, Result};
use bytes::Bytes;

use super::schema::unreadable;

/// Appends some values of one array, none of which is null.
type Write<'a> = Box<dyn Fn(Range<usize>, &mut Vec<u8>) + 'a>;

struct Writer<'a> {
    is_null: Box<dyn Fn(usize) -> bool>,
    values: Write<'a>,
}

impl Writer<'_> {
    fn optional(&self, at: usize, out: &mut Vec<u8>) {
        let is_present = !(self.is_null)(at);
        out.push(is_present.into());
        if is_present {
            (self.values)(at..at + 1, out);
        }
    }
}

/// A part: the offsets of its rows, and then the rows. `order` picks the batch's columns.
pub(super) fn encode_rows(batch: &RecordBatch, order: &[usize], limit: usize) -> Result<Bytes> {
    let column =
        |&at: &usize| writer(batch.columns().get(at).ok_or_else(|| unreadable("a column is empty"))?);
    let columns: Vec<_> = order.iter().map(column).collect::<Result<_>>()?;
    let mut part = vec![0; 4 * (batch.num_rows() + 1)];
    for row in 0..=batch.num_rows() {
        if part.len() > limit {
            return Err(Error::too_large("a group of its rows decodes to more than the limit of 1 GiB"));
        }
        let offset = part.len() as u32;
        part[4 * row..4 * row + 4].copy_from_slice(&offset.to_le_bytes());
        if row < batch.num_rows() {
            columns.iter().for_each(|column| column.optional(row, &mut part));
        }
    }
    part.shrink_to_fit();
    Ok(part.into())
}

fn writer(array: &ArrayRef) -> Result<Writer<'_>> {
    let nulls = array.logical_nulls();
    Ok(Writer {
        is_null: Box::new(move |at| nulls.as_ref().is_some_and(|it| it.is_null(at))),
        values: values(array)?,
    })
}

fn each<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> Write<'a> {
    Box::new(move |range, out| range.for_each(|at| write(at, out)))
}

fn with_length<'a>(value: impl Fn(usize) -> &'a [u8] + 'a) -> Write<'a> {
    each(move |at, out| {
        out.extend((value(at).len() as u32).to_le_bytes());
        out.extend_from_slice(value(at));
    })
}

fn lists<'a>(items: Writer<'a>, bounds: impl Fn(usize) -> Range<usize> + 'a) -> Write<'a> {
    each(move |at, out| {
        let has_nulls = bounds(at).any(&items.is_null);
        out.extend((bounds(at).len() as u32).to_le_bytes());
        out.push(has_nulls.into());
        if has_nulls {
            bounds(at).for_each(|item| items.optional(item, out));
        } else {
            (items.values)(bounds(at), out);
        }
    })
}

fn fields(columns: &[ArrayRef]) -> Result<Write<'_>> {
    let columns: Vec<_> = columns.iter().map(writer).collect::<Result<_>>()?;
    Ok(each(move |at, out| columns.iter().for_each(|column| column.optional(at, out))))
}

fn values(array: &ArrayRef) -> Result<Write<'_>> {
    Ok(match array.data_type() {
        DataType::Null => each(|_, _| {}),
        DataType::Boolean => each(|at, out| out.push(array.as_boolean().value(at).into())),
        DataType::Utf8 => with_length(|at| array.as_string::<i32>().value(at).as_bytes()),
        DataType::LargeUtf8 => with_length(|at| array.as_string::<i64>().value(at).as_bytes()),
        DataType::Utf8View => with_length(|at| array.as_string_view().value(at).as_bytes()),
        DataType::Binary => with_length(|at| array.as_binary::<i32>().value(at)),
        DataType::LargeBinary => with_length(|at| array.as_binary::<i64>().value(at)),
        DataType::BinaryView => with_length(|at| array.as_binary_view().value(at)),
        DataType::FixedSizeBinary(_) => {
            each(|at, out| out.extend_from_slice(array.as_fixed_size_binary().value(at)))
        }
        DataType::Struct(_) => fields(array.as_struct().columns())?,
        DataType::List(_) => {
            let (list, offsets) = (array.as_list::<i32>(), array.as_list::<i32>().value_offsets());
            lists(writer(list.values())?, |at| offsets[at] as usize..offsets[at + 1] as usize)
        }
        DataType::LargeList(_) => {
            let (list, offsets) = (array.as_list::<i64>(), array.as_list::<i64>().value_offsets());
            lists(writer(list.values())?, |at| offsets[at] as usize..offsets[at + 1] as usize)
        }
        DataType::ListView(_) => {
            let list = array.as_list_view::<i32>();
            lists(writer(list.values())?, |at| {
                list.value_offset(at) as usize..(list.value_offset(at) + list.value_size(at)) as usize
            })
        }
        DataType::LargeListView(_) => {
            let list = array.as_list_view::<i64>();
            lists(writer(list.values())?, |at| {
                list.value_offset(at) as usize..(list.value_offset(at) + list.value_size(at)) as usize
            })
        }
        &DataType::FixedSizeList(_, size) => {
            let size = size as usize;
            lists(writer(array.as_fixed_size_list().values())?, move |at| at * size..(at + 1) * size)
        }
        DataType::Map(..) => {
            let (map, offsets) = (array.as_map(), array.as_map().value_offsets());
            let entries = Writer { is_null: Box::new(|_| false), values: fields(map.entries().columns())? };
            lists(entries, |at| offsets[at] as usize..offsets[at + 1] as usize)
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let keys = if dictionary.values().is_empty() { Vec::new() } else { dictionary.normalized_keys() };
            let write = values(dictionary.values())?;
            each(move |at, out| write(keys[at]..keys[at] + 1, out))
        }
        other => {
            let width =
                other.primitive_width().ok_or_else(|| unreadable(format_args!("a column is {other}")))?;
            let data = array.to_data();
            let bytes = data.buffers()[0].slice(data.offset() * width);
            Box::new(move |range, out| out.extend_from_slice(&bytes[range.start * width..range.end * width]))
        }
    })
}
