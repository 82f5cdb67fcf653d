// Package platform holds what is known of other projects' software: the labels, annotations and namespaces by
// which updaters, storage systems, Harvester and others can be recognised. It decides nothing.
package platform
