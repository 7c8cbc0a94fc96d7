//! The demo's shop: its tables, its customers and its one bad row.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::sync::watch;
use tokio_postgres::Client;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::postgres::explain;

pub const TABLES: [&str; 3] = ["products", "users", "orders"];

const SOURCE: &str = "
    CREATE TABLE products (id int PRIMARY KEY, name text NOT NULL, price numeric(8,2) NOT NULL, sold int NOT NULL);
    CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL, email text, company_id text);
    CREATE TABLE orders (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        user_id int NOT NULL,
        product_id int NOT NULL,
        total numeric(10,2) NOT NULL,
        placed_at timestamptz NOT NULL DEFAULT now()
    );
    INSERT INTO products SELECT n, 'Product ' || n, 1 + n * 0.37, 250 FROM generate_series(1, 200) n;
    INSERT INTO users
    SELECT n, 'User ' || n, 'user' || n || '@example.com', CASE WHEN n % 10 > 0 THEN gen_random_uuid()::text END
    FROM generate_series(1, 5000) n;
    INSERT INTO orders (user_id, product_id, total, placed_at)
    SELECT 1 + n % 5000, id, price, now() - (50000 - n) * interval '1 minute'
    FROM generate_series(1, 50000) n JOIN products ON id = 1 + n % 200;
    ANALYZE";

/// Spillway creates the other tables.
const TARGET: &str = "CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL, email text, company_id uuid)";

const SALE: &str = "
    WITH sale AS (UPDATE products SET sold = sold + 1 WHERE id = $1 RETURNING id, price)
    INSERT INTO orders (user_id, product_id, total) SELECT $2, id, price FROM sale";
const SALE_INTERVAL: Duration = Duration::from_millis(10);

pub const SIGN_UPS: &str = "INSERT INTO users VALUES
  (5001, 'Ada',   'ada@example.com',   '3f2b8c1e-7a54-4d09-9b6e-0c5d1a2e4f70'),
  (5002, 'Grace', 'grace@example.com', ''),
  (5003, 'Edgar', 'edgar@example.com', NULL)";
pub const CORRECTION: &str = "UPDATE users SET company_id = '9d41e6a7-25c8-4b3f-8e10-6f7a3b9c2d58' WHERE id = 5002";
pub const MORE_BLANKS: &str =
    "INSERT INTO users VALUES (5004, 'Alan', NULL, ''), (5005, 'Barbara', NULL, '  '), (5006, 'Jim', NULL, 'n/a')";
pub const NEW_USERS: &str = "SELECT id, name, company_id FROM users WHERE id > 5000 ORDER BY id";
pub const ORDER_COUNT: &str = "SELECT count(*) FROM orders";

pub async fn open(source: &Client, target: &Client) -> anyhow::Result<()> {
    tokio::try_join!(source.batch_execute(SOURCE), target.batch_execute(TARGET)).map_err(explain)?;
    Ok(())
}

/// Compares every column of every row, and returns how many rows there are.
pub async fn compare(source: &Client, target: &Client, table: &str) -> anyhow::Result<u64> {
    let query = format!("SELECT whole::text FROM {table} whole ORDER BY id");
    let (source, target) = tokio::try_join!(texts(source, &query), texts(target, &query)).map_err(explain)?;
    ensure!(
        source == target,
        "source and target differ in {table}, from row {} on ({} rows against {})",
        1 + source.iter().zip(&target).take_while(|(ours, theirs)| ours == theirs).count(),
        source.len(),
        target.len()
    );
    Ok(source.len() as u64)
}

async fn texts(client: &Client, query: &str) -> Result<Vec<String>, tokio_postgres::Error> {
    client.query(query, &[]).await?.iter().map(|row| row.try_get(0)).collect()
}

/// Customers who keep placing orders.
pub struct Workload {
    placed: watch::Receiver<u64>,
    closing: CancellationToken,
    task: AbortOnDropHandle<anyhow::Result<()>>,
}

impl Workload {
    pub fn start(source: Client) -> Self {
        let ((count, placed), closing) = (watch::channel(0), CancellationToken::new());
        let task = AbortOnDropHandle::new(tokio::spawn(sell(source, count, closing.clone())));
        Self { placed, closing, task }
    }

    pub async fn await_orders(&self, more: u64) -> anyhow::Result<()> {
        let goal = *self.placed.borrow() + more;
        self.placed.clone().wait_for(|placed| *placed >= goal).await.context("the shop stopped taking orders")?;
        Ok(())
    }

    /// Returns how many orders were placed. None is in flight afterwards.
    pub async fn stop(self) -> anyhow::Result<u64> {
        self.closing.cancel();
        self.task.await??;
        Ok(*self.placed.borrow())
    }
}

async fn sell(source: Client, placed: watch::Sender<u64>, closing: CancellationToken) -> anyhow::Result<()> {
    let sale = source.prepare(SALE).await.map_err(explain)?;
    while !closing.is_cancelled() {
        let (product, user): (i32, i32) = (rand::random_range(1..=200), rand::random_range(1..=5000));
        source.execute(&sale, &[&product, &user]).await.map_err(explain)?;
        placed.send_modify(|placed| *placed += 1);
        tokio::time::sleep(SALE_INTERVAL).await;
    }
    Ok(())
}
