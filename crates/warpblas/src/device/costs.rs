//! Which cost table a GPU's products are planned with.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::{env, fmt, fs};

use parking_lot::Mutex;
use warpblas_kernels::cost::CostTable;

/// The table of one model of GPU, and where it is from.
#[derive(Clone, Debug)]
pub struct Costs {
    /// The one in use.
    pub table: &'static CostTable,
    /// The file that `warpblas tune` saved for the model, if there is one, and why it is not used, if it is not.
    pub saved: Option<(PathBuf, Option<String>)>,
}

impl Costs {
    /// It is read once, so that the bits of a process's results do not change when the GPU is tuned meanwhile.
    pub fn of(model: &str) -> Self {
        static KNOWN: Mutex<BTreeMap<String, Costs>> = Mutex::new(BTreeMap::new());
        KNOWN.lock().entry(model.into()).or_insert_with(|| Self::read(model)).clone()
    }

    /// Where the table of a model is saved, unless the user has no folder for data.
    pub fn path(model: &str) -> Option<PathBuf> {
        let named = env::var_os("WARPBLAS_COSTS").filter(|folder| !folder.is_empty());
        let folder = named.map(PathBuf::from).or_else(|| Some(dirs::data_local_dir()?.join("warpblas")))?;
        Some(folder.join(model.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-") + ".costs"))
    }

    fn read(model: &str) -> Self {
        let built_in = |saved| Self { table: CostTable::built_in_for(model), saved };
        let Some(path) = Self::path(model).filter(|path| path.exists()) else { return built_in(None) };
        let table =
            fs::read_to_string(&path).map_err(|error| error.to_string()).and_then(|text| CostTable::parse(&text));
        let fault = match table {
            Ok(table) if table.gpu() == model => {
                return Self { table: Box::leak(Box::new(table)), saved: Some((path, None)) };
            }
            Ok(table) => format!("it is for the {}", table.gpu()),
            Err(fault) => fault,
        };
        // The programs under the C libraries have no other way to hear of it.
        writeln!(io::stderr(), "warpblas: {} is not used: {fault}. Run `warpblas tune`, or delete it.", path.display())
            .ok();
        built_in(Some((path, Some(fault))))
    }
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.saved {
            Some((path, None)) => write!(f, "tuned, from {}", path.display()),
            Some((path, Some(fault))) => write!(f, "built in, since {} is not used: {fault}", path.display()),
            None => write!(f, "built in, measured on an {}", self.table.gpu()),
        }
    }
}
