// Package tree works on any tree through the backend contract. It holds what
// every user and implementer of the contract would otherwise write again.
package tree
