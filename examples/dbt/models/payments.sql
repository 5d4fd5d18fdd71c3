{{ config(materialized='incremental', incremental_strategy='append', order_by='(commit_id, sequence)') }}

SELECT commit_id, sequence, commit_time, cents FROM {{ source('analytics', 'sales_order_event_paid') }}
{% if is_incremental() %}
WHERE (commit_id, sequence) NOT IN (SELECT commit_id, sequence FROM {{ this }})
{% endif %}
