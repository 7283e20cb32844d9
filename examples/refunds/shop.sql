CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer_id TEXT, item TEXT, paid_cents INTEGER);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT REFERENCES orders, cents INTEGER);
CREATE VIEW IF NOT EXISTS balances AS
  SELECT *, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id) AS refunded_cents
  FROM orders;

-- Made-up orders to try it with.
INSERT OR IGNORE INTO orders VALUES
  ('A-1', 'c-100', 'Desk lamp', 3900),
  ('A-2', 'c-100', 'Standing desk', 48000),
  ('B-1', 'c-200', 'Office chair', 21000);
