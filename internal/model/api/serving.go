package api

// ServingMessage is what a node logs, with its addresses, once it serves. Programs that start a node wait for it.
const ServingMessage = "node is serving"
