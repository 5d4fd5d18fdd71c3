//! The settings that the guarantees depend on. Each request sends them, so that no profile weakens them.

pub(super) type Setting = (&'static str, &'static str);

/// Every supported server knows these.
pub(super) const ALWAYS: &[Setting] = &[
    // The HTTP status is sent only once the outcome is known.
    ("wait_end_of_query", "1"),
    ("send_progress_in_http_headers", "0"),
    ("http_write_exception_in_output_format", "0"),
    // Reaching a limit is an error, and never gives a partial result.
    ("timeout_overflow_mode", "throw"),
    ("read_overflow_mode", "throw"),
    ("result_overflow_mode", "throw"),
    ("group_by_overflow_mode", "throw"),
    ("set_overflow_mode", "throw"),
    ("limit", "0"),
    ("offset", "0"),
    ("use_query_cache", "0"),
];

/// For inserts. A server is sent only those that it knows, as any other is an error.
pub(super) const INSERT: &[Setting] = &[
    // The reply comes once every table, on every shard, has the rows.
    ("async_insert", "0"),
    ("distributed_foreground_insert", "1"),
    ("skip_unavailable_shards", "0"),
    ("insert_shard_id", "0"),
    ("materialized_views_ignore_errors", "0"),
    ("ignore_materialized_views_with_dropped_target_table", "0"),
    // A body that breaks off stores nothing.
    ("input_format_allow_errors_num", "0"),
    ("input_format_allow_errors_ratio", "0"),
    ("input_format_connection_handling", "0"),
    // Every table drops a repeated insert.
    ("insert_deduplicate", "1"),
    ("deduplicate_insert", "enable"),
    ("deduplicate_blocks_in_dependent_materialized_views", "1"),
    // An insert is one block in each table, so it takes one entry of the deduplication window.
    ("max_block_size", "65536"),
    ("max_insert_block_size", "1048576"),
    ("max_insert_block_size_bytes", "0"),
    ("min_insert_block_size_rows", "1000000000"),
    ("min_insert_block_size_bytes", "4000000000"),
    ("min_insert_block_size_rows_for_materialized_views", "0"),
    ("min_insert_block_size_bytes_for_materialized_views", "0"),
    ("input_format_max_block_size_bytes", "0"),
    ("input_format_max_block_wait_ms", "0"),
    ("use_strict_insert_block_limits", "0"),
    ("max_insert_threads", "1"),
];

/// For a catch-up, which streams in ordinary blocks and must never be taken for a repeat.
pub(super) const CATCH_UP: &[Setting] = &[
    ("async_insert", "0"),
    ("skip_unavailable_shards", "0"),
    ("deduplicate_insert", "disable"),
    ("deduplicate_insert_select", "disable"),
];
