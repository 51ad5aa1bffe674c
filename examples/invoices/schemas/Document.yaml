type: object
required: [document]
properties:
  document:
    type: file
    accept: [application/pdf, image/*]
    description: An invoice, as a PDF or a photo.
