//! The settings that the guarantees depend on. Each request sends them, so that no profile weakens them.

pub(crate) type Setting = (&'static str, &'static str);

/// For every request. All supported servers know these settings.
pub(super) const ALWAYS: &[Setting] = &[
    // The HTTP status is sent only once the outcome is known.
    ("wait_end_of_query", "1"),
    ("send_progress_in_http_headers", "0"),
    ("http_write_exception_in_output_format", "0"),
    // Replies are JSON, and every number in them is read as a number.
    ("output_format_json_quote_64bit_integers", "0"),
    ("output_format_json_named_tuples_as_objects", "0"),
    // An aggregate over no rows gives its row, and no result is paged or cached.
    ("empty_result_for_aggregation_by_empty_set", "0"),
    ("limit", "0"),
    ("offset", "0"),
    ("use_query_cache", "0"),
    // `FINAL` counts a commit once, even if it was written in two months.
    ("do_not_merge_across_partitions_select_final", "0"),
    // Without simdjson the server rounds floats wrongly, and stored columns would keep those values.
    ("allow_simdjson", "1"),
];

/// For every request, and for a user's query: reaching a limit is an error, and never gives a partial result. These are
/// the defaults, so an account with `readonly = 1` may send them unless its profile has other values.
pub(crate) const NO_PARTIAL_RESULT: &[Setting] = &[
    ("timeout_overflow_mode", "throw"),
    ("timeout_overflow_mode_leaf", "throw"),
    ("read_overflow_mode", "throw"),
    ("read_overflow_mode_leaf", "throw"),
    ("result_overflow_mode", "throw"),
    ("group_by_overflow_mode", "throw"),
    ("set_overflow_mode", "throw"),
    ("join_overflow_mode", "throw"),
    ("transfer_overflow_mode", "throw"),
    ("distinct_overflow_mode", "throw"),
    ("sort_overflow_mode", "throw"),
];

/// For every request to replicated tables.
pub(super) const REPLICATED: &[Setting] = &[
    // On Cloud, and with a sequential quorum, a look-up sees what other replicas have acknowledged.
    ("select_sequential_consistency", "1"),
    // On shards, a server reads its own shard from its own replica, however far that replica lags.
    ("prefer_localhost_replica", "1"),
    ("max_replica_delay_for_distributed_queries", "0"),
    // A change does not wait for a stopped replica, which applies the change when it starts.
    ("replication_wait_for_inactive_replica_timeout", "0"),
];

/// Makes an `ALTER` or a mutation wait for every running replica.
pub(super) fn for_changes(is_cloud: bool) -> [Setting; 2] {
    // On Cloud, 3 leaves out the replicas of idle services. On other servers before 26.9, 3 means no wait at all.
    let replicas = if is_cloud { "3" } else { "2" };
    [("alter_sync", replicas), ("mutations_sync", replicas)]
}

/// The setting for an insert's deduplication token.
pub(super) const TOKEN: &str = "insert_deduplication_token";

/// For inserts. A server is sent only the settings that it knows, as an unknown setting is an error.
pub(super) const INSERT: &[Setting] = &[
    // The reply comes once every table, on every shard, has the rows.
    ("async_insert", "0"),
    ("distributed_foreground_insert", "1"),
    ("skip_unavailable_shards", "0"),
    ("insert_shard_id", "0"),
    ("materialized_views_ignore_errors", "0"),
    ("ignore_materialized_views_with_dropped_target_table", "0"),
    // The block has a `String` for each `LowCardinality` column.
    ("input_format_native_allow_types_conversion", "1"),
    // The block names its columns' types as text.
    ("input_format_native_decode_types_in_binary_format", "0"),
    // A body that breaks off stores nothing.
    ("input_format_allow_errors_num", "0"),
    ("input_format_allow_errors_ratio", "0"),
    ("input_format_connection_handling", "0"),
    // Every table drops a repeated insert.
    ("insert_deduplicate", "1"),
    ("deduplicate_insert", "enable"),
    ("deduplicate_blocks_in_dependent_materialized_views", "1"),
    // An insert is one block in each table, so each of its months takes one entry of the deduplication window.
    ("max_partitions_per_insert_block", "100"),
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

/// For inserts whose blocks have stored columns. A block may have a column that the table has not got yet, or any more.
pub(super) const PRECOMPUTED: &[Setting] = &[
    ("insert_allow_materialized_columns", "1"),
    ("input_format_skip_unknown_fields", "1"),
    // A block has every column that its insert names, so the server need not prepare a default for each.
    ("input_format_defaults_for_omitted_fields", "0"),
];

/// For statements that read, copy or delete rows. They stream in small blocks, and are never taken for a retry.
pub(super) const COPY: &[Setting] = &[
    ("async_insert", "0"),
    ("skip_unavailable_shards", "0"),
    ("deduplicate_insert", "disable"),
    ("deduplicate_insert_select", "disable"),
    ("max_block_size", "8192"),
    ("max_threads", "2"),
    // A mutation or a swap `ON CLUSTER` fails if it fails on any shard, and may take an hour.
    ("distributed_ddl_output_mode", "throw"),
    ("distributed_ddl_task_timeout", "3600"),
    // A rebuild removes the months that its staging tables do not have.
    ("allow_replace_partition_from_empty_source", "1"),
    ("min_insert_block_size_bytes", "33554432"),
];

/// Settings that only make an insert faster. The user's client overrides them.
pub(super) fn for_speed(repeats_aggregates: bool) -> [Setting; 2] {
    // Merging a block on insert pays only if it spares the state table many rows.
    [("optimize_on_insert", if repeats_aggregates { "1" } else { "0" }), ("parallel_view_processing", "1")]
}
