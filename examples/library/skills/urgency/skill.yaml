id: urgency
version: 1.0.0
input_schema: {type: object, required: [subject], properties: {subject: {type: string}}}
output_schema: {type: object, required: [urgent], properties: {urgent: {type: boolean}}}
