"""What a chat template says: where an answer goes, how reasoning opens and closes, and the form of a tool call.

A template is a specification that can be run. All of this is learned by rendering turns with marked names and values.
"""
