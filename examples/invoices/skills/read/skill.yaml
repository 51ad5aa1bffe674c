id: invoices.read
version: 1.0.0
description: Copy the facts from an invoice.
input_schema: Document
output_schema: Invoice
