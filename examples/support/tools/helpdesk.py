"""A stand-in for a helpdesk and a billing system, over the sample data.

Usage: helpdesk.py ticket|customer|refund, with the arguments as JSON on standard input.
"""

import json
import os
import sqlite3
import sys
from pathlib import Path
from typing import Any, NoReturn

DATA = Path(__file__).resolve().parents[1] / "data"
SAMPLES = json.loads((DATA / "helpdesk.json").read_text(encoding="utf-8"))
REFUSED = 2


def refuse(reason: str) -> NoReturn:
    """Exits with the code that `not_applied` lists. An uncaught exception exits with 1."""
    print(reason, file=sys.stderr)
    sys.exit(REFUSED)


def ticket(args: dict[str, Any]) -> Any:
    return SAMPLES["tickets"].get(args["ticket_id"]) or refuse(
        f"there is no ticket {args['ticket_id']}"
    )


def customer(args: dict[str, Any]) -> Any:
    return SAMPLES["customers"][ticket(args)["customer"]]


def refund(args: dict[str, Any]) -> Any:
    """Refunds once for each key. The rules of billing are kept here, and not left to a model."""
    key, charge_id, amount = (
        os.environ["STIPULE_IDEMPOTENCY_KEY"],
        args["charge_id"],
        args["amount"],
    )
    charged = {charge["id"]: charge["amount"] for charge in customer(args)["charges"]}
    with sqlite3.connect(DATA / "refunds.db", isolation_level=None) as ledger:
        ledger.execute("BEGIN IMMEDIATE")
        ledger.execute("CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, charge_id, amount)")
        if earlier := ledger.execute(
            "SELECT charge_id, amount FROM refunds WHERE key = ?", [key]
        ).fetchone():
            return {"charge_id": earlier[0], "amount": earlier[1]}
        (refunded,) = ledger.execute(
            "SELECT total(amount) FROM refunds WHERE charge_id = ?", [charge_id]
        ).fetchone()
        if refunded + amount > charged.get(charge_id, 0):
            refuse(f"this customer has no charge {charge_id} with {amount} left to refund")
        ledger.execute("INSERT INTO refunds VALUES (?, ?, ?)", [key, charge_id, amount])
    return {"charge_id": charge_id, "amount": amount}


if __name__ == "__main__":
    action = {"ticket": ticket, "customer": customer, "refund": refund}[sys.argv[1]]
    json.dump(action(json.load(sys.stdin)), sys.stdout)
