package org.apache.hadoop.shaded.org.codehaus.jettison.json;

/** Hadoop's `yarn logs` names this class and its client jars lack it. Reading aggregated logs never throws it. */
public class JSONException extends Exception {}
