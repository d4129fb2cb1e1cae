//! Resource quantities for offerd, and their text forms.
//!
//! Every quantity is an integer: bytes for `mem` and `disk`, thousandths for everything else.
//! Text is parsed with integer arithmetic, so three tasks of `cpus=0.1` fill `cpus=0.3` exactly.
//!
//! ```
//! use offerd_resources::{Kind, Resources};
//!
//! let shape: Resources = "cpus=500m, mem=1.5 GiB".parse()?;
//! assert_eq!(shape.get(&Kind::CPUS), 500);
//! assert_eq!(shape.to_string(), "cpus=0.5,mem=1.5GiB");
//! # Ok::<(), offerd_resources::ParseError>(())
//! ```

mod error;
mod inventory;
mod kind;
mod list;
mod ports;
mod quantity;
mod resources;

pub use error::ParseError;
pub use inventory::Inventory;
pub use kind::Kind;
pub use ports::Ports;
pub use quantity::{MAX_AMOUNT, Thousandths, UNIT};
pub use resources::{MAX_KINDS, Resources};
