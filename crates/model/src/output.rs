record! {
    /// How much of a task's output has been read. The default is the start.
    #[derive(Copy, Default, Eq)]
    pub struct OutputPosition from OutputPositionParts {
        /// Bytes of standard output.
        pub stdout: u64,
        /// Bytes of standard error.
        pub stderr: u64,
    }
}

record! {
    /// A piece of a task's output.
    pub struct OutputChunk from OutputChunkParts {
        /// From its standard output.
        pub stdout: Vec<u8>,
        /// From its standard error.
        pub stderr: Vec<u8>,
        /// Bytes before these that the agent has dropped to keep within its cap, or could not store.
        pub skipped: u64,
        /// Where the next read starts.
        pub next: OutputPosition,
        /// Whether this is all that the task has written so far.
        pub caught_up: bool,
        /// Whether the task has ended and this is the last of its output.
        pub end: bool,
        /// Where the output ends for now. `None` if the agent is of release 0.2.
        pub size: Option<OutputPosition>,
    }
}
