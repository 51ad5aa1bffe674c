"""Writes PDFs into the current folder with reportlab and pypdf, for the tests to read."""

from pypdf import PdfWriter
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas


def write_invoice():
    # This font comes with reportlab, which embeds a subset of it with an encoding of its own.
    pdfmetrics.registerFont(TTFont("Vera", "Vera.ttf"))
    canvas = Canvas("plain.pdf")
    canvas.setFont("Vera", 14)
    canvas.drawString(72, 760, "Invoice 4711 for Müller")
    canvas.setFont("Times-Roman", 10)
    canvas.drawString(72, 700, "Item")
    canvas.drawString(72, 686, "Office chair")
    canvas.drawRightString(400, 700, "Price")
    canvas.drawRightString(400, 686, "1.100,10 €")
    canvas.save()


def write_form():
    canvas = Canvas("form.pdf")
    canvas.drawString(72, 700, "Customer")
    canvas.acroForm.textfield(name="customer", value="Ada Lovelace", x=200, y=696, height=18)
    canvas.save()


def write_turned():
    writer = PdfWriter(clone_from="plain.pdf")
    writer.pages[0].rotate(90)
    writer.write("turned.pdf")


def write_encrypted(name, user_password, cipher):
    writer = PdfWriter(clone_from="plain.pdf")
    writer.encrypt(user_password, owner_password="owner", algorithm=cipher)
    writer.write(f"{name}-{cipher}.pdf")


write_invoice()
write_form()
write_turned()
for cipher in ["RC4-40", "RC4-128", "AES-128", "AES-256"]:
    write_encrypted("restricted", "", cipher)
    write_encrypted("locked", "secret", cipher)
