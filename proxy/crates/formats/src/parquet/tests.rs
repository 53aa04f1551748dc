use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_array::{ArrayRef, BinaryArray, Int32Array, RecordBatch};
use awning_core::Result;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::*;

fn blob(row: i32, size: usize) -> Vec<u8> {
    row.to_le_bytes().repeat(size / 4)
}

fn file(rows: i32, blob_size: usize) -> Bytes {
    let numbers: ArrayRef = Arc::new(Int32Array::from_iter((0..rows).map(|row| (row != 1).then_some(row))));
    let blobs: ArrayRef = Arc::new(BinaryArray::from_iter_values((0..rows).map(|row| blob(row, blob_size))));
    let batch = RecordBatch::try_from_iter([("number", numbers), ("blob", blobs)]).unwrap();
    let properties = WriterProperties::builder().set_write_batch_size(16).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap().into()
}

fn layout(file: &Bytes, names: Option<&[String]>) -> Result<ParquetLayout> {
    let (size, length) = (file.len() as u64, footer_length(file, file.len() as u64)?);
    Ok(read_footer(&file[(size - TAIL - length) as usize..(size - TAIL) as usize], size, names)?.0)
}

fn fetch(file: &Bytes, fetched: &Arc<Mutex<u64>>) -> Fetch {
    let (file, fetched) = (file.clone(), fetched.clone());
    Box::new(move |range: Range<u64>| {
        *fetched.lock().unwrap() += range.end - range.start;
        let bytes = file.slice(range.start as usize..range.end as usize);
        Box::new(|| Ok(bytes))
    })
}

fn row(part: &[u8], at: usize) -> &[u8] {
    let offset = |at: usize| u32::from_le_bytes(part[4 * at..][..4].try_into().unwrap()) as usize;
    &part[offset(at)..offset(at + 1)]
}

#[test]
fn rows_hold_the_chosen_columns_in_the_order_given() {
    let file = file(3, 4);
    let layout = layout(&file, Some(&["blob".into(), "number".into()])).unwrap();
    let parts =
        Cursor::open(&layout, &(0..3), 2, fetch(&file, &Arc::default())).unwrap().read(&(0..3)).unwrap();
    assert_eq!(row(&parts[0], 1), [1, 4, 0, 0, 0, 1, 0, 0, 0, 0]);
    assert_eq!(row(&parts[1], 0), [1, 4, 0, 0, 0, 2, 0, 0, 0, 1, 2, 0, 0, 0]);
}

#[test]
fn a_large_row_group_read_in_pieces_is_fetched_once_and_any_piece_can_be_read_alone() {
    let (file, fetched) = (file(3000, 4000), Arc::default());
    let layout = layout(&file, None).unwrap();
    let groups: Vec<_> = layout.groups(100_000).collect();
    assert!(groups.len() > 20 && groups[1..].iter().all(|group| group.follows));
    let rows = |at: usize| u64::from(groups[at].rows.start)..u64::from(groups[at].rows.end);
    let per_part = groups[0].rows_per_part.into();
    let mut cursor = Cursor::open(&layout, &rows(0), per_part, fetch(&file, &fetched)).unwrap();
    let pieces: Vec<_> = (0..groups.len()).map(|at| cursor.read(&rows(at)).unwrap()).collect();
    assert!(*fetched.lock().unwrap() < file.len() as u64);
    assert!(row(&pieces[9][0], 0).ends_with(&blob(rows(9).start as i32, 4000)));
    let alone = Cursor::open(&layout, &rows(9), per_part, fetch(&file, &fetched)).unwrap().read(&rows(9));
    assert_eq!(alone.unwrap(), pieces[9]);
}

#[test]
fn a_page_that_claims_too_much_meets_the_limit() {
    let mut bytes = file(3, 4).to_vec();
    let layout = layout(&Bytes::from(bytes.clone()), None).unwrap();
    bytes[4..17].copy_from_slice(b"\x15\x04\x15\xfe\xff\xff\xff\x0f\x15\x02\x4c\x15\x02");
    let read =
        Cursor::open(&layout, &(0..3), 3, fetch(&bytes.into(), &Arc::default())).unwrap().read(&(0..3));
    assert!(read.unwrap_err().message().contains("the limit is 1 GiB"));
}

#[test]
fn fuzz_a_file_is_refused_or_gives_as_many_rows_as_its_footer_says() {
    let seed = file(5, 8);
    awning_testing::fuzz!(&[&seed], |bytes| {
        let file = Bytes::copy_from_slice(bytes);
        // The proxy, too, turns a panic in the library into an error.
        let read = std::panic::catch_unwind(|| {
            let layout = layout(&file, None).ok()?;
            let rows = layout.rows_around(0).filter(|rows| rows.end < 1000)?;
            Some((
                Cursor::open(&layout, &rows, 1, fetch(&file, &Arc::default())).ok()?.read(&rows).ok()?,
                rows,
            ))
        });
        assert!(read.ok().flatten().is_none_or(|(parts, rows)| parts.len() as u64 == rows.end));
    });
}
