//! The columns that a job reads, which every one of its files must have alike.

use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, Field, Schema};
use awning_core::{Error, Result};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::FileMetaData;

#[derive(Clone)]
pub struct Columns(Schema);

pub(super) fn unreadable(error: impl std::fmt::Display) -> Error {
    let reason: String = error.to_string().chars().take(300).collect();
    Error::invalid(format!("it is damaged, or uses a feature of Parquet that Awning cannot read: {reason:?}"))
}

impl Columns {
    /// The named columns, or all, and their places in the file's schema.
    pub(super) fn choose(file: &FileMetaData, names: Option<&[String]>) -> Result<(Self, Vec<u32>)> {
        let all =
            parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata()).map_err(unreadable)?;
        let find = |name: &String| {
            all.index_of(name).map_err(|_| {
                let known: Vec<_> = all.fields().iter().map(|field| field.name()).collect();
                Error::invalid(format!("it has no column {name:?}; its columns are {known:?}"))
            })
        };
        let places: Vec<usize> = match names {
            Some(names) => names.iter().map(find).collect::<Result<_>>()?,
            None => (0..all.fields().len()).collect(),
        };
        let chosen = Schema::new(places.iter().map(|&at| all.field(at).clone()).collect::<Vec<_>>());
        Ok((Self(chosen), places.into_iter().map(|at| at as u32).collect()))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Refuses columns whose rows would not read as these do. Their order may differ.
    pub fn check_alike(&self, other: &Self, own_file: &str) -> Result<()> {
        let describe = |columns: &Self, name: &str| {
            columns.0.field_with_name(name).map_or("missing".to_owned(), |field| shape(field.data_type()))
        };
        for name in self.names().into_iter().chain(other.names()) {
            let (own, theirs) = (describe(self, &name), describe(other, &name));
            if own != theirs {
                return Err(Error::invalid(format!(
                    "its schema differs: the column {name:?} is {theirs} here, but {own} in {own_file:?}; \
                     choose the columns that all files share, or rewrite it"
                )));
            }
        }
        Ok(())
    }

    /// An Arrow IPC stream that holds only the schema.
    pub fn to_ipc(&self) -> Result<Vec<u8>> {
        StreamWriter::try_new(Vec::new(), &self.0).and_then(StreamWriter::into_inner).map_err(unreadable)
    }
}

/// A type without what only Arrow's metadata decides, and rows do not show.
fn shape(kind: &DataType) -> String {
    let of_field = |field: &Field| format!("{:?}: {}", field.name(), shape(field.data_type()));
    match kind {
        DataType::LargeUtf8 | DataType::Utf8View => shape(&DataType::Utf8),
        DataType::LargeBinary | DataType::BinaryView => shape(&DataType::Binary),
        DataType::Dictionary(_, values) => shape(values),
        DataType::Timestamp(unit, Some(_)) => format!("Timestamp({unit:?}, with a zone)"),
        DataType::Struct(fields) => {
            format!("Struct({})", fields.iter().map(|field| of_field(field)).collect::<Vec<_>>().join(", "))
        }
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            format!(
                "Map({})",
                pair.iter().map(|field| shape(field.data_type())).collect::<Vec<_>>().join(", ")
            )
        }
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _) => format!("List({})", shape(item.data_type())),
        other => other.to_string(),
    }
}
