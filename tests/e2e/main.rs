//! Spillway's binaries between real PostgreSQL servers. Each module is a topic and each test a story.

mod api;
mod coercion;
mod commands;
mod configuration;
mod connections;
mod crash;
mod definitions;
mod demo;
mod encodings;
mod entries;
mod keys;
mod large_values;
mod load;
mod lost_history;
mod outages;
mod quarantine;
mod retention;
mod source;
mod subscriptions;
mod tables;
mod target;
mod transactions;
mod types;

/// A source for stories in which the data does not matter.
const NOTES: &str = "
    create table notes (id int primary key, body text);
    insert into notes values (1, 'first'), (2, 'second');";
