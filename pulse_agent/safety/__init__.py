"""The risk classifier, the approvers, and the gate that every command and edit passes."""
