"""A stand-in for a helpdesk and a billing system, over the sample data.

Usage: helpdesk.py ticket|send|customer|refund, with the arguments as JSON on standard input.
"""

from __future__ import annotations

import json
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

DATA = Path(__file__).resolve().parents[1] / "data"
SAMPLES = json.loads((DATA / "helpdesk.json").read_text(encoding="utf-8"))
REFUSED = 2


def refuse(reason: str) -> NoReturn:
    """Exits with the code that `not_applied` lists. An uncaught exception exits with 1."""
    print(reason, file=sys.stderr)
    sys.exit(REFUSED)


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    """Opens the record of what has been sent and refunded."""
    with sqlite3.connect(DATA / "helpdesk.db", isolation_level=None) as ledger:
        ledger.execute("BEGIN IMMEDIATE")
        ledger.execute("CREATE TABLE IF NOT EXISTS messages (key PRIMARY KEY, ticket_id, text)")
        ledger.execute("CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, charge_id, amount)")
        yield ledger


def find_ticket(ticket_id: str) -> Any:
    """Returns a sample ticket, and refuses an unknown one."""
    if ticket_id not in SAMPLES["tickets"]:
        refuse(f"there is no ticket {ticket_id}")
    return SAMPLES["tickets"][ticket_id]


def ticket(args: dict[str, Any]) -> Any:
    """Returns a ticket, with the messages that have been sent to its customer."""
    ticket_id = args["ticket_id"]
    query = "SELECT text FROM messages WHERE ticket_id = ? ORDER BY rowid"
    with transaction() as ledger:
        sent = [text for (text,) in ledger.execute(query, [ticket_id])]
    return {**find_ticket(ticket_id), "sent": sent}


def send(args: dict[str, Any]) -> Any:
    """Adds a message to a ticket, once for each key."""
    key = os.environ["STIPULE_IDEMPOTENCY_KEY"]
    ticket_id = args["ticket_id"]
    find_ticket(ticket_id)

    with transaction() as ledger:
        row = [key, ticket_id, args["text"]]
        ledger.execute("INSERT OR IGNORE INTO messages VALUES (?, ?, ?)", row)
    return {"id": key}


def customer(args: dict[str, Any]) -> Any:
    """Returns the customer who opened a ticket."""
    customer_id = find_ticket(args["ticket_id"])["customer"]
    return SAMPLES["customers"][customer_id]


def refund(args: dict[str, Any]) -> Any:
    """Refunds once for each key. The rules of billing are kept here, and not left to a model."""
    key = os.environ["STIPULE_IDEMPOTENCY_KEY"]
    charge_id = args["charge_id"]
    amount = args["amount"]
    charged = {charge["id"]: charge["amount"] for charge in customer(args)["charges"]}

    with transaction() as ledger:
        earlier = find_refund(ledger, key)
        if earlier:
            return earlier

        if total_refunded(ledger, charge_id) + amount > charged.get(charge_id, 0):
            refuse(f"this customer has no charge {charge_id} with {amount} left to refund")
        ledger.execute("INSERT INTO refunds VALUES (?, ?, ?)", [key, charge_id, amount])

    return {"charge_id": charge_id, "amount": amount}


def find_refund(ledger: sqlite3.Connection, key: str) -> dict[str, Any] | None:
    """Returns the refund that was made with an idempotency key, if there is one."""
    row = ledger.execute("SELECT charge_id, amount FROM refunds WHERE key = ?", [key]).fetchone()
    if row is None:
        return None
    charge_id, amount = row
    return {"charge_id": charge_id, "amount": amount}


def total_refunded(ledger: sqlite3.Connection, charge_id: str) -> float:
    """Returns how much of a charge has been refunded so far."""
    query = "SELECT total(amount) FROM refunds WHERE charge_id = ?"
    (total,) = ledger.execute(query, [charge_id]).fetchone()
    return float(total)


def main() -> None:
    actions = {"ticket": ticket, "send": send, "customer": customer, "refund": refund}
    action = actions[sys.argv[1]]
    args = json.load(sys.stdin)
    json.dump(action(args), sys.stdout)


if __name__ == "__main__":
    main()
